package integration_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
)

// onServerFleets leaves out SQLite, which has neither a network nor a dump program.
func onServerFleets(t *testing.T, test func(*testing.T, fleet)) {
	onFleets(t, func(t *testing.T, f fleet) {
		if f.addrs[0] != "" {
			test(t, f)
		}
	})
}

// takeKeysInTurn takes keys from each process in turn, in single keys and in batches.
func takeKeysInTurn(t *testing.T, processes ...*idgen.Sequence) (keys []int64) {
	t.Helper()
	for _, n := range []int{1, 1, 1, 100, 100, 100} {
		for _, seq := range processes {
			keys = append(keys, keytest.TakeBatch(t, seq, n)...)
		}
	}
	return keys
}

func listPartitions(keys []int64, stride int64) []int64 {
	return slices.Compact(slices.Sorted(slices.Values(computeRemainders(keys, stride))))
}

// A load is processes that take keys without a pause, and of which no call may fail.
type load struct {
	*testing.T
	stop    atomic.Bool
	running sync.WaitGroup
	calls   []*atomic.Int64

	mu   sync.Mutex
	keys []int64
}

func (l *load) add(seq *idgen.Sequence) {
	calls := new(atomic.Int64)
	l.calls = append(l.calls, calls)
	l.running.Go(func() {
		for !l.stop.Load() {
			keys := make([]int64, 1+calls.Add(1)%2*20)
			if !assert.NoError(l, seq.NextN(context.Background(), keys)) {
				l.stop.Store(true)
				return
			}
			l.mu.Lock()
			l.keys = append(l.keys, keys...)
			l.mu.Unlock()
			time.Sleep(time.Millisecond)
		}
	})
	for _, calls := range l.calls {
		for goal := calls.Load() + 6; calls.Load() < goal && !l.stop.Load(); {
			time.Sleep(time.Millisecond)
		}
	}
}

func TestPrimariesAreAddedAndRetiredUnderLoad(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		l := &load{T: t}
		for _, list := range [][]int{{0}, {0}, {0, 1}, {0, 1}, {0, 1, 2}, {0}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2, 3}} {
			l.add(f.open("order", 0, list...))
		}
		l.stop.Store(true)
		l.running.Wait()
		last := takeKeysInTurn(t, f.open("order", 0, 0, 1, 2, 3), f.open("order", 0, 3))
		require.Equal(t, []int64{0, 1, 2, 3}, listPartitions(last, 4))
		keytest.RequireDistinct(t, append(l.keys, last...))
	})
}

func TestShorterListFollowsTheNewStride(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		one := f.open("order", 0, 0)
		keys := keytest.TakeBatch(t, one, 1000)
		two := f.open("order", 0, 0, 1)
		keys = append(keys, takeKeysInTurn(t, two, one)...)
		three := f.open("order", 0, 0, 1, 2)
		for stride, seq := range []*idgen.Sequence{three, two, one} {
			more := takeKeysInTurn(t, seq)
			require.Len(t, listPartitions(more, 3), 3-stride)
			keys = append(keys, more...)
		}
		keytest.RequireDistinct(t, keys)
		if keys[0] == 1 && f.tag != "redis,mode=counter" {
			require.Less(t, slices.Max(keys), int64(20000), "growing is no reason to jump")
		}
	})
}

func TestProcessesThatGrowTheListAtOnce(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		for round := range 5 {
			prefix := fmt.Sprint("race", round)
			old := f.open(prefix, 0, 0)
			taken := [][]int64{keytest.TakeBatch(t, old, 500)}
			processes := []*idgen.Sequence{old, f.open(prefix, 0, 0, 1), f.open(prefix, 0, 0, 1, 2), f.open(prefix, 0, 0, 1, 2)}
			var racing sync.WaitGroup
			for _, seq := range processes {
				keys := make([]int64, 500)
				taken = append(taken, keys)
				racing.Go(func() { assert.NoError(t, seq.NextN(t.Context(), keys)) })
			}
			racing.Wait()
			keytest.RequireDistinct(t, append(slices.Concat(taken...), takeKeysInTurn(t, processes...)...))
		}
	})
}

// changesState matches the requests that can change a primary's record or counter.
var changesState = regexp.MustCompile(`SET place|SET max_id|INSERT INTO|(?i:eval)`)

// crashAfter runs a process that is cut off after so many requests that change state. It returns
// the key that the process got, if it came so far.
func crashAfter(f fleet, steps int64, tag string, servers []int) (keys []int64) {
	ctx, crash := context.WithCancel(f.Context())
	defer crash()
	var taken atomic.Int64
	var addrs []string
	for _, addr := range f.addrs {
		proxy := testenv.StartProxy(f, addr)
		defer proxy.Point("")
		proxy.Filter(func(isRequest bool, data []byte) bool {
			if isRequest && changesState.Match(data) && taken.Add(1) > steps {
				crash()
			}
			return ctx.Err() == nil
		})
		addrs = append(addrs, proxy.Addr)
	}
	if key, err := keytest.OpenClient(f.T, f.strategy(addrs, 0, servers), tag).Next(ctx); err == nil {
		keys = append(keys, key)
	}
	return keys
}

func TestCrashAtAnyStepOfGrowingIsHarmless(t *testing.T) {
	onServerFleets(t, func(t *testing.T, f fleet) {
		lists := [][]int{{0}, {0, 1}, {0, 1, 2}}
		var plugins []*idgen.Plugin
		for _, list := range lists {
			plugins = append(plugins, keytest.NewPlugin(t, f.strategy(f.addrs, 0, list)))
		}
		for steps, finished := int64(0), false; !finished; steps++ {
			for _, order := range [][]int{{0, 1, 2}, {1, 0, 2}} { // in which the lists meet what is left
				tag := fmt.Sprint(f.tag, ",prefix=crash", steps, "_", order[0])
				two := keytest.OpenSequence(t, plugins[1], tag)
				keys := slices.Concat(keytest.TakeBatch(t, two, 10), keytest.TakeBatch(t, two, 1000)) // the second primary is ahead
				got := crashAfter(f, steps, tag, lists[2])
				keys, finished = append(keys, got...), len(got) > 0
				for _, p := range pick(plugins, order) {
					seq := keytest.OpenSequence(t, p, tag)
					keys = slices.Concat(keys, keytest.TakeBatch(t, seq, 400), keytest.TakeBatch(t, seq, 400), keytest.TakeBatch(t, seq, 400))
				}
				keytest.RequireDistinct(t, keys)
				require.True(t, !finished || steps >= 6, "three fences and three openings were not all seen")
			}
			require.Less(t, steps, int64(200))
		}
	})
}

func TestPrimaryThatComesBackBlankOrOlder(t *testing.T) {
	onServerFleets(t, func(t *testing.T, f fleet) {
		blank := f.save(1)
		keys := takeKeysInTurn(t, f.open("order", 0, 0, 1))
		older := f.save(1)
		keys = append(keys, takeKeysInTurn(t, f.open("order", 0, 0, 1), f.open("order", 0, 0, 1, 2))...)
		for _, comeBack := range []func(){older, blank, older} {
			keys = append(keys, keytest.TakeBatch(t, f.open("order", 0, 1), 5000)...) // it is ahead of the others when it fails
			comeBack()
			more := takeKeysInTurn(t, f.open("order", 0, 0, 1, 2), f.open("order", 0, 0, 1))
			require.Equal(t, []int64{0, 1, 2}, listPartitions(more, 3))
			keys = append(keys, more...)
			keytest.RequireDistinct(t, keys)
		}
	})
}

func TestRetiredPrimaryKeepsItsNumbers(t *testing.T) {
	onFleets(t, func(t *testing.T, f fleet) {
		keys := takeKeysInTurn(t, f.open("order", 0, 0, 1, 2))
		keys = append(keys, keytest.TakeBatch(t, f.open("order", 0, 1), 50000)...) // far ahead

		remaining := f.open("order", 0, 0, 2)
		more := slices.Concat(keytest.TakeBatch(t, remaining, 20000), keytest.TakeBatch(t, remaining, 20000))
		require.Equal(t, []int64{0, 1}, listPartitions(more, 3))

		grown := f.open("order", 0, 0, 2, 3)
		keytest.RequireDistinct(t, slices.Concat(keys, more, keytest.TakeBatch(t, grown, 20000), keytest.TakeBatch(t, grown, 20000), keytest.TakeBatch(t, grown, 20000)))
	})
}

func TestNewPrimaryInThePositionOfARetiredOne(t *testing.T) {
	onServerFleets(t, func(t *testing.T, f fleet) {
		keys := takeKeysInTurn(t, f.open("order", 0, 0, 1))
		keys = append(keys, keytest.TakeBatch(t, f.open("order", 0, 1), 50000)...)
		replaced := f.open("order", 0, 0, 2)
		keytest.RequireDistinct(t, slices.Concat(keys, keytest.TakeBatch(t, replaced, 20000), keytest.TakeBatch(t, replaced, 20000)))
	})
}

func TestStrideThatSharesAFactorWithShardsChangesNothing(t *testing.T) {
	type Cached struct {
		ID     int64 `idgen:"segment,prefix=order,shard=UserID,shards=4"`
		UserID int64
	}
	type Counted struct {
		ID     int64 `idgen:"redis,mode=counter,prefix=order,shard=UserID,shards=4"`
		UserID int64
	}
	type Clocked struct {
		ID     int64 `idgen:"redis,prefix=order,shard=UserID,shards=4"`
		UserID int64
	}
	onFleets(t, func(t *testing.T, f fleet) {
		row := map[string]func() any{
			"segment,step=1": func() any { return &Cached{} }, "redis,mode=counter": func() any { return &Counted{} }, "redis": func() any { return &Clocked{} },
		}[f.tag]
		fill := func(stride int, servers ...int) error {
			app := testenv.NewDatabase(t, testenv.SQLite).Open(t)
			require.NoError(t, app.Use(keytest.NewPlugin(t, f.strategy(f.addrs, stride, servers))))
			return idgen.Fill(app, row())
		}
		require.NoError(t, fill(0, 0))

		require.ErrorContains(t, fill(0, 0, 1), "Stride")
		require.Equal(t, []int64{0, 1}, listPartitions(keytest.TakeBatch(t, f.open("order", 0, 0), 10), 2), "the stride is still 1")

		require.NoError(t, fill(3, 0, 1))
		require.NoError(t, fill(0, 0), "a process with the shorter list")

		if f.addrs[0] != "" { // SQLite keeps no record of the shards
			require.ErrorContains(t, keytest.RequireNextError(t, f.open("order", 4, 0, 1)), "Stride: 5", "a process that has no such tag")
			require.NoError(t, fill(0, 0))
		}
	})
}

func TestPrimaryThatIsRestoredToBeforeItsFirstKey(t *testing.T) {
	onServerFleets(t, func(t *testing.T, f fleet) {
		keys := keytest.TakeSingleKeys(t, f.open("order", 0, 0, 1), 1)
		restore := f.save(1)
		keys = append(keys, takeKeysInTurn(t, f.open("order", 0, 0, 1))...)
		restore()
		keytest.RequireDistinct(t, append(keys, takeKeysInTurn(t, f.open("order", 0, 0, 1))...))
	})
}
