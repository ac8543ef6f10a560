"""What the file tools do to a text: decode it, match in it, and replace a part of it."""
