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
	// An order that the bank refuses is packed, and becomes a dead letter.
	//    shipping: packed A-2
	//    payments_charge failed 3 times: charge order A-2: the card is blocked
	// The retry reaches only the subscription that failed, so nothing is packed twice.
	//    orders: A-2 is paid
	//    payments: charged 990 cents for A-2
	//    shipping: shipped A-2
}
