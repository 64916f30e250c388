"""From tables to a city's daily maps, its splits, and what the network sees."""
