// Bench compares idgen with what users would write instead, and with the limit. It starts its own
// Redis, and MySQL or PostgreSQL, and prints Markdown tables.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"sync"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

var (
	only     = flag.String("run", "", "measure only the rows whose names match this regular expression")
	table    = flag.String("table", "network", "what to print: network, large, peers, cold, interfaces, delays or latency")
	postgres = flag.Bool("postgres", false, "use PostgreSQL instead of MySQL")
	callers  = flag.Int("callers", 1, "for interfaces, the number of callers")
	sizes    = flag.String("sizes", "1,100,100000", "for interfaces, the numbers of rows in a call")
	lag      = flag.Duration("delay", 0, "for interfaces, the time added to each round trip to the store")
	profile  = flag.String("cpuprofile", "", "write a CPU profile to this file")

	selected *regexp.Regexp
)

var tables = map[string]func(stores){"network": stores.network, "large": stores.large, "peers": stores.headline, "cold": stores.cold, "interfaces": stores.interfaces, "delays": stores.delays, "latency": stores.latency}

// program implements testenv.T.
type program struct {
	cleanups []func()
	failing  sync.Mutex
}

func (*program) Helper()                           {}
func (*program) Errorf(format string, args ...any) { log.Printf(format, args...) }
func (p *program) Cleanup(f func())                { p.cleanups = append(p.cleanups, f) }

func (p *program) Skipf(format string, args ...any) {
	p.Errorf(format, args...)
	p.FailNow()
}

func (p *program) FailNow() {
	p.failing.Lock() // several callers may fail at once
	p.stop()
	os.Exit(1)
}

func (p *program) stop() {
	for _, f := range slices.Backward(p.cleanups) {
		f()
	}
	testenv.StopShared()
}

var t program

func check(err error) {
	if err != nil {
		t.Skipf("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	flag.Parse()
	testenv.Silence()
	defer t.stop()
	selected = must(regexp.Compile(*only))
	measure := tables[*table]
	if measure == nil || *callers < 1 || *callers > 64 {
		t.Skipf("-table is network, large, peers, cold, interfaces, delays or latency, and -callers is from 1 to 64")
	}
	kind := testenv.MySQL
	if *postgres {
		kind = testenv.Postgres
	}
	s := stores{redis: testenv.StartRedis(&t), sql: testenv.Shared(&t, kind)}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	measure(s)
}

func header(columns ...string) {
	fmt.Println()
	line(columns...)
	line(slices.Repeat([]string{"---"}, len(columns))...)
}

func line(cells ...string) {
	for _, cell := range cells {
		fmt.Print("| ", cell, " ")
	}
	fmt.Println("|")
}
