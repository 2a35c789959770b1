package main

func Example() {
	main()
	// Output:
	// An order reaches every subscription.
	//    orders: A-1 is paid
	//    payments: charged 1250 cents for A-1
	//    shipping: packed A-1
	//    shipping: shipped A-1
	// Another team's message is handled like the shop's own.
	//    payments: filed invoice INV-1 for A-1
}
