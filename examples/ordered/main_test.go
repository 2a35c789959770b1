package main

func Example() {
	main()
	// Output:
	// balance 100
	// balance 70
	// restarting
	// balance 100
	// balance 70
	// balance 75
}
