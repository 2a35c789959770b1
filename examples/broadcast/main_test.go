package main

func Example() {
	main()
	// Unordered output:
	// shop now charges 42
	// billing now charges 42
}
