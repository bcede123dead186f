//go:build !unix

package testenv

import (
	"io"
	"os/exec"
)

// Faults need signals, so here the tests run on the embedded stores only.
const canStartServers = false

func (*Process) prepare(...string) *exec.Cmd { return nil }
func (*Process) crash()                      {}
func (*Process) shutDown()                   {}
func leash(T, int) io.Closer                 { return nil }

// Freeze is never called here.
func (*Process) Freeze() {}

// Thaw is never called here.
func (*Process) Thaw() {}
