"""Where plain functions become machine code. No optimizer is named here."""
