"""What torch's operations compute. Specs and the library calls of programs both take their formulas from here."""
