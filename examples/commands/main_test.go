package main

func Example() {
	main()
	// Output:
	// 12 tea in stock
	// we sell no coffee
}
