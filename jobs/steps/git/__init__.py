"""The git steps, and the parts that deploys and changes share with them."""
