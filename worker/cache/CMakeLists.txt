add_subdirectory(pool)
add_subdirectory(tiers)
