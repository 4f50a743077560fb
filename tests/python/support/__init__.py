"""What the Python tests share: back ends, the float64 reference and random cases."""
