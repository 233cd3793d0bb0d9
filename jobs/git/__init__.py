"""Read and change repositories, beside other people who are using them."""
