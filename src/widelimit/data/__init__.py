"""Reading users' images, and whitening them."""
