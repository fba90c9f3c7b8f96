"""A tenants file with every field that the manual has."""

import hashlib

OPS, SHOP, SHOP_OLD, LAB, METERED = "ops-key", "shop-key", "shop-old-key", "lab-key", "metered-key"


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


TENANTS = [
    {"name": "ops", "key_sha256": _hash(OPS), "admin": True},
    {
        "name": "shop",
        "key_sha256": [_hash(SHOP_OLD), _hash(SHOP)],
        "weight": 3,
        "admin": False,
        "max_concurrent": 16,
        "max_queued": 16,
        "tokens_per_minute": 2000000,
    },
    {"name": "lab", "key_sha256": [_hash(LAB)], "weight": 0.5},
    {"name": "metered", "key_sha256": _hash(METERED), "tokens_per_minute": 10},
]
