"""What a run touched, and the only code that writes a user's file."""
