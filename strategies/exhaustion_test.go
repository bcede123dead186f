package strategies_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

// forEachCounter runs test on each strategy that has a counter, with one primary.
func forEachCounter(t *testing.T, test func(*testing.T, counterFixture)) {
	onCounters(t, testenv.All, func(t *testing.T, d testenv.Database, name string) {
		test(t, newSQLCounterFixture(t, d, name, 1))
	})
	onRedis(t, func(t *testing.T, rdb *redis.Client) {
		require.NoError(t, rdb.Set(t.Context(), "icr:order", 0, 0).Err())
		test(t, counterFixture{counterTag, func() strategies.Strategy { return redisid.New(rdb) }, testenv.NewDatabase(t, testenv.SQLite)})
	})
}

// forEachStep runs test on each counter, without and with a cache.
func forEachStep(t *testing.T, test func(*testing.T, counterFixture)) {
	for _, step := range []string{"step=1", "step=100"} {
		t.Run(step, func(t *testing.T) {
			forEachCounter(t, func(t *testing.T, f counterFixture) {
				f.tag += "," + step
				test(t, f)
			})
		})
	}
}

// readPositions returns the stored value of each counter on each primary.
func (f counterFixture) readPositions(t *testing.T) (positions []int64) {
	t.Helper()
	strategy := f.newStrategy()
	plugin := idgen.New(strategy)
	statuses, err := strategy.(interface {
		Status(context.Context) ([]strategies.Status, error)
	}).Status(t.Context())
	require.NoError(t, err)
	require.NoError(t, plugin.Close())
	for _, status := range statuses {
		positions = append(positions, status.Position)
	}
	return positions
}

// requireExhausted makes 50 calls in one process, and one in each of 10 new processes.
func (f counterFixture) requireExhausted(t *testing.T, seq *idgen.Sequence, tag string) {
	t.Helper()
	for range 50 {
		require.ErrorIs(t, keytest.RequireNextError(t, seq), idgen.ErrExhausted)
	}
	for range 10 {
		plugin := keytest.NewPlugin(t, f.newStrategy())
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, plugin, tag)), idgen.ErrExhausted)
		require.NoError(t, plugin.Close())
	}
}

func TestExhaustedSequenceLeavesTheCounterAtItsEnd(t *testing.T) {
	t.Parallel()
	forEachStep(t, func(t *testing.T, f counterFixture) {
		tag := f.tag + ",end=3"
		first, second := keytest.OpenClient(t, f.newStrategy(), tag), keytest.OpenClient(t, f.newStrategy(), tag)
		require.Equal(t, []int64{1, 2, 3}, keytest.TakeSingleKeys(t, first, 3))
		f.requireExhausted(t, first, tag)
		f.requireExhausted(t, second, tag)
		require.Equal(t, []int64{3}, f.readPositions(t))
	})
}

// A process whose own last key is below end= sends its reservation without reading the counter first.
func TestCounterExhaustedByAnotherProcessIsNotAdvanced(t *testing.T) {
	t.Parallel()
	forEachCounter(t, func(t *testing.T, f counterFixture) {
		tag := f.tag + ",step=1,end=3"
		seq := keytest.OpenClient(t, f.newStrategy(), tag)
		require.EqualValues(t, 1, keytest.NextKey(t, seq))
		require.Equal(t, []int64{2, 3}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, f.newStrategy(), tag), 2))
		f.requireExhausted(t, seq, tag)
		require.Equal(t, []int64{3}, f.readPositions(t))
		require.EqualValues(t, 4, keytest.NextKey(t, keytest.OpenClient(t, f.newStrategy(), f.tag+",end=10")), "a larger end= on the same counter")
	})
}

func TestOversizedCallLeavesTheRemainingKeys(t *testing.T) {
	t.Parallel()
	forEachStep(t, func(t *testing.T, f counterFixture) {
		tag := f.tag + ",end=10"
		require.Equal(t, []int64{1, 2, 3, 4, 5, 6}, keytest.TakeBatch(t, keytest.OpenClient(t, f.newStrategy(), f.tag+",end=6"), 6))
		plugin := keytest.NewPlugin(t, f.newStrategy())
		seq := keytest.OpenSequence(t, plugin, tag)
		require.ErrorIs(t, seq.NextN(t.Context(), make([]int64, 5)), idgen.ErrExhausted)
		require.Equal(t, []int64{6}, f.readPositions(t))
		require.EqualValues(t, 4, plugin.Stats()[0].Room)

		require.EqualValues(t, 7, keytest.NextKey(t, seq)) // which fills the cache, if there is one
		err := seq.NextN(t.Context(), make([]int64, 5))
		require.ErrorIs(t, err, idgen.ErrExhausted)
		require.ErrorContains(t, err, "at most 3 keys remain up to 10")
		require.Equal(t, []int64{8, 9, 10}, keytest.TakeBatch(t, seq, 3))
		require.Equal(t, []int64{10}, f.readPositions(t))
	})
}

func TestExhaustedCreateLeavesTheCounterAtItsEnd(t *testing.T) {
	t.Parallel()
	forEachStep(t, func(t *testing.T, f counterFixture) {
		model := reflect.StructOf([]reflect.StructField{{
			Name: "ID", Type: reflect.TypeFor[int64](), Tag: reflect.StructTag(fmt.Sprintf(`gorm:"autoIncrement:false" idgen:"%s,end=3"`, f.tag)),
		}})
		createRows := func(db *gorm.DB, rowCount int) error {
			return db.Table("orders").Create(reflect.MakeSlice(reflect.SliceOf(model), rowCount, rowCount).Interface()).Error
		}
		db := f.openApplication(t)
		exec(t, db, "CREATE TABLE orders (id BIGINT PRIMARY KEY)")
		require.ErrorIs(t, createRows(db, 5), idgen.ErrExhausted)
		require.NoError(t, createRows(db, 1))
		require.ErrorIs(t, createRows(db, 3), idgen.ErrExhausted)
		require.NoError(t, createRows(db, 2))
		for range 50 {
			require.ErrorIs(t, createRows(db, 1), idgen.ErrExhausted)
		}
		require.ErrorIs(t, createRows(f.openApplication(t), 1), idgen.ErrExhausted)
		require.Equal(t, []int64{3}, f.readPositions(t))
	})
}

func TestExhaustedScopeLeavesItsCounterAtItsEnd(t *testing.T) {
	t.Parallel()
	type Seat struct {
		Hall   int64
		Number int64 `idgen:"segment,prefix=order,scope=Hall,end=3"`
	}
	const hallCount = 6 // enough for a shared request
	createSeats := func(db *gorm.DB, seatsPerHall int) error {
		var seats []Seat
		for index := range hallCount * seatsPerHall {
			seats = append(seats, Seat{Hall: int64(index%hallCount + 1)})
		}
		return db.Create(&seats).Error
	}
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) {
		f := newSQLCounterFixture(t, d, "segment", 1)
		first, second := f.openApplication(t), f.openApplication(t)
		require.NoError(t, first.AutoMigrate(&Seat{}))
		require.ErrorIs(t, createSeats(first, 5), idgen.ErrExhausted)
		require.NoError(t, createSeats(first, 1))
		require.ErrorIs(t, createSeats(second, 3), idgen.ErrExhausted)
		require.NoError(t, createSeats(second, 2))
		for range 10 {
			require.ErrorIs(t, createSeats(first, 1), idgen.ErrExhausted)
			require.ErrorIs(t, first.Create(&Seat{Hall: 1}).Error, idgen.ErrExhausted)
		}
		require.ErrorIs(t, createSeats(f.openApplication(t), 1), idgen.ErrExhausted)
		require.Equal(t, slices.Repeat([]int64{3}, hallCount), f.readPositions(t))
	})
}

func TestConcurrentCallersGetAllOfTheLastKeys(t *testing.T) {
	t.Parallel()
	const end, processCount, callersPerProcess = 300, 6, 4
	forEachStep(t, func(t *testing.T, f counterFixture) {
		keysByCaller := make([][]int64, processCount*callersPerProcess)
		var callers sync.WaitGroup
		defer callers.Wait()
		for process := range processCount {
			seq := keytest.OpenClient(t, f.newStrategy(), fmt.Sprint(f.tag, ",end=", end))
			for caller := process; caller < len(keysByCaller); caller += processCount {
				callers.Go(func() {
					key, err := seq.Next(t.Context())
					for err == nil {
						keysByCaller[caller] = append(keysByCaller[caller], key)
						key, err = seq.Next(t.Context())
					}
					assert.ErrorIs(t, err, idgen.ErrExhausted)
				})
			}
		}
		callers.Wait()
		keys := slices.Concat(keysByCaller...)
		keytest.RequireDistinct(t, keys)
		require.Len(t, keys, end)
		require.Equal(t, []int64{end}, f.readPositions(t))
	})
}

// The trigger acts as competitors that take 60% of the remaining keys before each of our statements.
func TestContentionNearTheEndIsNoReadWriteSplit(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	keytest.NextKey(t, keytest.OpenClient(t, counters["segment"](db), "segment,prefix=order,step=1"))
	exec(t, db, `CREATE TRIGGER competitors BEFORE UPDATE ON idgen_segments WHEN NEW.max_id > OLD.max_id AND OLD.max_id < 15999990 BEGIN
		UPDATE idgen_segments SET max_id = max_id + (16000000 - max_id) * 3 / 5;
		SELECT RAISE(IGNORE);
	END`)
	var splitErr atomic.Pointer[error]
	plugin := idgen.Config{OnReserve: func(r strategies.Reservation) {
		if errors.Is(r.Err, idgen.ErrMisconfigured) {
			splitErr.Store(&r.Err)
		}
	}}.New(counters["segment"](db))
	t.Cleanup(func() { require.NoError(t, plugin.Close()) })
	require.Greater(t, keytest.NextKey(t, keytest.OpenSequence(t, plugin, "segment,prefix=order,step=16000000,end=16000000")), int64(15999990))
	require.Nil(t, splitErr.Load(), "not even an error that a retry hid")
}

func TestSeveralPrimariesAreExhaustedTogether(t *testing.T) {
	const stride = 3
	test := func(t *testing.T, f counterFixture) {
		tag := f.tag + ",step=1,end=10"
		seq := keytest.OpenClient(t, f.newStrategy(), tag)
		keys := keytest.TakeBatch(t, seq, 4) // all that the first primary has
		require.ErrorIs(t, seq.NextN(t.Context(), make([]int64, 7)), idgen.ErrExhausted)
		keys = append(keys, keytest.TakeBatch(t, seq, 4)...) // more than any primary has
		keys = append(keys, keytest.TakeSingleKeys(t, seq, 2)...)
		require.ElementsMatch(t, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, keys)
		positions := f.readPositions(t)
		require.Less(t, slices.Max(positions), int64(10+stride))
		f.requireExhausted(t, seq, tag)
		require.Equal(t, positions, f.readPositions(t))
	}
	onKinds(t, testenv.All, func(t *testing.T, d testenv.Database) { test(t, newSQLCounterFixture(t, d, "segment", stride)) })
	t.Run("ticket", func(t *testing.T) {
		dbs := testenv.OpenStrided(t)
		test(t, counterFixture{tag: "ticket,prefix=order", newStrategy: func() strategies.Strategy { return ticket.New(dbs...) }})
	})
	t.Run("Redis", func(t *testing.T) {
		a, b, c := startCounter(t).Client, startCounter(t).Client, startCounter(t).Client
		test(t, counterFixture{tag: counterTag, newStrategy: func() strategies.Strategy { return redisid.New(a, b, c) }})
	})
}

// AUTO_INCREMENT stays above the tickets that a closing process has released.
func TestReleasedTicketsRemainAvailableBelowTheEnd(t *testing.T) {
	t.Parallel()
	onKinds(t, mysqls, func(t *testing.T, d testenv.Database) {
		f := newSQLCounterFixture(t, d, "ticket", 1)
		plugin := keytest.NewPlugin(t, f.newStrategy())
		require.EqualValues(t, 1, keytest.NextKey(t, keytest.OpenSequence(t, plugin, f.tag+",step=100")))
		require.NoError(t, plugin.Close())
		require.Equal(t, []int64{2, 3}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, f.newStrategy(), f.tag+",end=3"), 2))
		require.Equal(t, []int64{3}, f.readPositions(t))
	})
}

func TestExhaustedCallLeavesRecoveryToALargerEnd(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, f counterFixture, simulateRestart func()) {
		tag := f.tag + ",step=1,end=3"
		seq := keytest.OpenClient(t, f.newStrategy(), tag)
		keytest.TakeBatch(t, keytest.OpenClient(t, f.newStrategy(), tag), 3)
		simulateRestart()
		f.requireExhausted(t, seq, tag)
		require.Equal(t, []int64{3}, f.readPositions(t))
		require.EqualValues(t, 5, keytest.NextKey(t, keytest.OpenClient(t, f.newStrategy(), f.tag+",step=1,end=10")))
	}
	onCounters(t, testenv.Servers, func(t *testing.T, d testenv.Database, name string) {
		test(t, newSQLCounterFixture(t, d, name, 1), func() { simulateSQLRestart(t, d.Open(t)) })
	})
}
