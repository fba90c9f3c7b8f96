add_subdirectory(layout)
add_subdirectory(pool)
add_subdirectory(tiers)
