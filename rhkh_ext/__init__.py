"""Link prediction on n-ary facts."""
