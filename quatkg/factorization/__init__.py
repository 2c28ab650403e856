"""KG-CTF: irregular series factorized together with a knowledge graph. Arrays in, arrays out."""
