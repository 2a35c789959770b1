// Package upgrade tests that what an earlier release stored opens whole. It has
// only tests, and the files of that release in testdata.
package upgrade
