// Package integration holds the tests that crash, restart, restore, add or retire servers, here
// and in its subdirectories. They run only with the flag -integration or -long.
package integration

import (
	"flag"
	"fmt"
	"testing"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

var enabled = flag.Bool("integration", false, "run the tests that crash, restart or restore servers")

// Long is the value of the flag -long.
var Long = flag.Bool("long", false, "like -integration, with more rounds of each fault and an outage of one minute")

// Main is testenv.Main if -integration or -long is set. Otherwise it runs no test.
func Main(m *testing.M) {
	flag.Parse()
	if !*enabled && !*Long {
		fmt.Println("integration tests run only with -integration or -long")
		_ = flag.Set("test.run", "^$")
	}
	testenv.Main(m)
}
