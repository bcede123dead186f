package redisid

import (
	"embed"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

var (
	clockReserve    = newScript("clock_state", "clock_reserve")
	clockRecord     = newScript("record", "clock_state", "clock_record")
	counterReserve  = newScript("counter_state", "counter_reserve")
	counterResume   = newScript("counter_state", "counter_resume")
	counterRecord   = newScript("record", "counter_state", "counter_record")
	counterRelease  = newScript("counter_state", "counter_release")
	counterValidate = newScript("counter_state", "counter_validate")
	counterRaise    = newScript("counter_state", "counter_raise")
)

// A reserving script replies with one of these, and then with its own numbers.
const (
	replyIssued    = iota
	replyWait      // try again after the next number of microseconds
	replyMoved     // the server records another partition
	replyLost      // the counter must resume first
	replyExhausted // the next number is the keys that remain, which are too few
)

// newScript joins files into one script, because Redis's Lua cannot import.
func newScript(names ...string) *redis.Script {
	var source []byte
	for _, name := range append([]string{"common"}, names...) {
		file, _ := luaFiles.ReadFile("lua/" + name + ".lua") // embedded, so it is there
		source = append(source, file...)
	}
	return redis.NewScript(string(source))
}
