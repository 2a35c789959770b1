package testbed

import (
	"flag"
	"runtime"
	"strconv"
)

// testsPerCore is how many tests that mostly wait for a server keep one core busy.
const testsPerCore = 12

// RunManyAtOnce raises the default of go test's -parallel flag, for a package
// whose tests wait rather than compute. Call it from TestMain.
func RunManyAtOnce() {
	_ = flag.Set("test.parallel", strconv.Itoa(testsPerCore*min(runtime.GOMAXPROCS(0), 4)))
}
