"""Problems in, estimates out, by R or by NumPy. Engines never predict."""
