"""What a backend offers, family by family. `reference` defines each kernel."""
