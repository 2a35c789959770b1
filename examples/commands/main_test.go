package main

func Example() {
	main()
	// Output:
	// reserved, with 10 tea left
	// we have only 12 tea
	// we sell no coffee
}
