"""From a city's tables to the periods that the model reads, and their splits."""
