"""What an example is, and what each stage may see."""
