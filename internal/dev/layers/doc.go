// Package layers holds the tests of the module's shape: which way its imports
// point, and where code may ask for a kind.
package layers
