"""Small pieces that every other package uses: errors, times, keys and values."""
