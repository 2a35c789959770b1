package main

func Example() {
	main()
	// Output:
	// took order 42 on primary
	// audited order 42 on audit
}
