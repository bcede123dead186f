// Package testenv starts throw-away servers on loopback for tests and benchmarks.
//
// A test that needs a server which is not installed is skipped, or fails if IDGEN_NO_SKIP is set.
package testenv

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// T is the part of testing.TB that this package needs. Programs can implement it too.
type T interface {
	require.TestingT
	Helper()
	Cleanup(func())
	Skipf(format string, args ...any)
}

// shared is a T whose cleanups run at the end of the process.
type shared struct{ T }

var (
	atExitMu sync.Mutex
	atExit   []func()
)

func (shared) Cleanup(f func()) {
	atExitMu.Lock()
	defer atExitMu.Unlock()
	atExit = append(atExit, f)
}

type quiet struct{}

func (quiet) Printf(context.Context, string, ...any) {}

// Silence stops the drivers from logging each failed connection.
func Silence() {
	redis.SetLogger(quiet{})
	_ = mysql.SetLogger(&mysql.NopLogger{})
}

// The default of -parallel is above the CPU count, because the tests often wait for a server.
// maxParallelTests keeps them within the connection limits of the shared servers.
const testsPerCPU, maxParallelTests = 3, 8

// Main runs the tests, and then stops the servers that they shared.
func Main(m *testing.M) {
	flag.Parse()
	isParallelSet := false
	flag.Visit(func(f *flag.Flag) { isParallelSet = isParallelSet || f.Name == "test.parallel" })
	if !isParallelSet {
		_ = flag.Set("test.parallel", fmt.Sprint(min(testsPerCPU*runtime.GOMAXPROCS(0), maxParallelTests)))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400) // the heaps are small, so the default collects very often
	}
	Silence()
	defer StopShared()
	m.Run()
}

// StopShared stops the servers that outlive single tests.
func StopShared() {
	for _, f := range slices.Backward(atExit) {
		f()
	}
}

var announced sync.Map

// find returns an installed program whose version is accepted. accept may be nil.
func find(t T, product, name string, accept func(version string) bool) string {
	t.Helper()
	dirs := append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin")
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	for _, dir := range append(dirs, debian...) {
		path, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil || !canStartServers {
			continue
		}
		if accept == nil {
			return path
		}
		if version, _ := exec.Command(path, "--version").Output(); accept(string(version)) {
			return path
		}
	}
	missing(t, product, name)
	return ""
}

// missing skips the test, because a file of the product is not there.
func missing(t T, product, file string) {
	t.Helper()
	message := fmt.Sprintf("%s is not installed (no %s), so its tests are skipped", product, file)
	require.Empty(t, os.Getenv("IDGEN_NO_SKIP"), message)
	if _, again := announced.LoadOrStore(product, true); !again {
		announce(message)
	}
	t.Skipf("%s", message)
}

// announce writes past go test, which hides the output of a package that passes.
func announce(message string) {
	for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		if out, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
			_, _ = fmt.Fprintf(out, "%s: %s\n", strings.TrimSuffix(filepath.Base(os.Args[0]), ".test"), message)
			_ = out.Close()
			return
		}
	}
}

// tempDir returns a directory with a path short enough for a socket.
func tempDir(t T) string {
	dir, err := os.MkdirTemp(findTempRoot(), "idgen")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// WaitUntil waits until try succeeds.
func WaitUntil(t T, what string, try func() error) {
	t.Helper()
	err := try()
	for deadline := time.Now().Add(90 * time.Second); err != nil && time.Now().Before(deadline); err = try() {
		time.Sleep(20 * time.Millisecond)
	}
	require.NoError(t, err, what)
}

// Ports lie below the range that outgoing connections draw from, and each process has a range of
// its own. So a port is still free when a killed server comes back, and no stranger answers on it.
const firstPort, portRange, portRanges = 11000, 500, 40

var ports struct {
	sync.Mutex
	claim      net.Listener // on the first port of our range, for as long as the process lives
	base, next int
}

// reservedPorts is the set of ports that belong to a running test's server, which may be down.
var reservedPorts sync.Map

// reservePort returns a free port that FreePort does not return again before the end of the test.
func reservePort(t T) int {
	port := FreePort()
	reservedPorts.Store(port, true)
	t.Cleanup(func() { reservedPorts.Delete(port) })
	return port
}

// FreePort returns a port that nothing listens on.
func FreePort() int {
	ports.Lock()
	defer ports.Unlock()
	for i := 0; ports.claim == nil; i++ {
		ports.base = firstPort + i%portRanges*portRange
		ports.claim, _ = net.Listen("tcp", address(ports.base))
	}
	for {
		ports.next = ports.next%(portRange-1) + 1
		if _, isReserved := reservedPorts.Load(ports.base + ports.next); isReserved {
			continue
		}
		if l, err := net.Listen("tcp", address(ports.base+ports.next)); err == nil {
			_ = l.Close()
			return ports.base + ports.next
		}
	}
}

func address(port int) string { return fmt.Sprint("127.0.0.1:", port) }
