"""Prompts to train a drafter on, and others to measure it on."""

import json
import random

from support.judge import OWN_QUESTIONS
from support.public_data import DATA

TOPICS = """photosynthesis, volcanoes, vaccines, black holes, ocean currents, inflation, the Roman
empire, the printing press, jazz, chess, sleep, renewable energy, neural networks, encryption,
databases, the immune system, earthquakes, evolution, democracy, international trade, taxation,
remote work, public transport, gardening, baking bread, marathon training, meditation, friendship,
learning a language, job interviews, saving for retirement, social media, online privacy, recycling,
the French Revolution, ancient Egypt, the Cold War, Renaissance painting, modern architecture, film
making, poetry, photography, electric cars, space travel, bridges, magnetism, chemical bonds, genes,
probability, prime numbers, calculus, statistics, cloud computing, operating systems, video games,
advertising, starting a business, leadership, negotiation, contract law, human rights, ethics, free
will, memory, anxiety, nutrition, coffee, football, hiking in the mountains, a weekend in Lisbon,
life in Tokyo, coral reefs, bees, wolves, rain forests, farming, city planning, primary schools,
university exams, raising children, hospitals, journalism, elections, banks, supply chains, customer
service, robots, batteries, climate change, mythology, theatre, libraries, weather forecasts"""
PEOPLE = """a teacher, a nurse, a ship's captain, a detective, a farmer, a software engineer, a
scientist, a chef, a child, a lawyer, an astronaut, a historian, a shop owner, a musician, a
student, a manager, an old soldier, a travel guide, a wizard, a journalist"""
ROUTINES = """reverses a string, checks whether a number is prime, sorts a list of records by date,
counts the words in a file, removes duplicates from a list, finds the depth of a tree, multiplies
two matrices, parses a line of CSV, validates an email address, computes a factorial, searches a
graph breadth first, converts Celsius to Fahrenheit, finds the largest item of an array, implements
a stack, downloads a web page, groups words by their length, computes a moving average, reverses a
linked list, checks that brackets are balanced, shuffles a deck of cards, manages a bank account"""
LANGUAGES = "Python, Python, Python, JavaScript, C++, Java"
THINGS = "apples, books, tickets, marbles, chairs, stamps, coins, boxes, eggs, pencils"
FORMS = [
    "Explain {topic} in simple terms.",
    "What are the main ideas behind {topic}? Give examples.",
    "How are {topic} and {other} related?",
    "Compare {topic} with {other}. What do they have in common, and how do they differ?",
    "List {small} common mistakes that people make about {topic}, and say how to avoid them.",
    "What are the advantages and the drawbacks of {topic}?",
    "Why should {person} care about {topic}?",
    "Describe the history of {topic} and its effect on society.",
    "I am {person}, and I am worried about {topic}. What would you advise?",
    "Make a plan of {small} steps for learning about {topic}.",
    "Write a short story about {person} who discovers {topic}.",
    "Write a poem about {topic}.",
    "Write a letter to {person} that asks for help with {topic}.",
    "Write the opening of an article on {topic}, for readers who know {other}.",
    "Write a conversation between {person} and a friend about {topic}.",
    "You are {person}. Stay in character, and tell me what you think of {topic}.",
    "Argue for and against spending public money on {topic}.",
    "Suggest {small} titles for a talk on {topic}, and outline the best one.",
    "Turn this into JSON, and explain each field: {person} ordered {large} {things} "
    "on day {small}.",
    'Is this comment positive or negative, and why? "I took a course on {topic}, and wished that '
    'it had been about {other}."',
    "Write a {language} function that {routine}.",
    "Show me a program in {language} that {routine}, and explain how it works.",
    "How would you test code that {routine}? Use {language}.",
    "Solve {small}x + {medium} = {large} for x, step by step.",
    "A shop has {large} {things}, sells {medium}, and gets {small} more. How many does it have?",
    "If {small} {things} cost ${medium}, what do {large} cost? Explain your reasoning.",
    "What are the area and the perimeter of a rectangle of {small} by {medium} metres?",
    "A bag holds {small} red and {medium} blue {things}. How likely am I to draw two red ones?",
]


def for_training(count: int) -> list[str]:
    draw = random.Random(0)

    def one_of(choices: str) -> str:
        return " ".join(draw.choice(choices.split(",")).split())

    return [
        draw.choice(FORMS).format(
            topic=one_of(TOPICS),
            other=one_of(TOPICS),
            person=one_of(PEOPLE),
            routine=one_of(ROUTINES),
            language=one_of(LANGUAGES),
            things=one_of(THINGS),
            small=draw.randint(2, 9),
            medium=draw.randint(10, 40),
            large=draw.randint(41, 200),
        )
        for _ in range(count)
    ]


def held_out(count: int) -> list[str]:
    """At most `count` first turns, from all over MT-Bench if it is present."""
    path = DATA / "conversations/mt_bench_question.jsonl"
    questions: list[str] = OWN_QUESTIONS
    if path.exists():
        questions = [json.loads(line)["turns"][0] for line in path.read_bytes().splitlines()]
    count = min(count, len(questions))
    return [questions[index * len(questions) // count] for index in range(count)]
