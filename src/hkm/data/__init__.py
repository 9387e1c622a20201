"""What data means, whatever holds it. Readers and recipes both go by these rules."""
