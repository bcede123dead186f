package faults

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

const (
	// maxSlowKeys is fewer keys than make a refill due.
	maxSlowKeys = 50
	// suspensionDelay is longer than a cache takes to be suspended after its last key.
	suspensionDelay = 2 * time.Second
)

var cachedSQLTags = []string{"segment,prefix=a", "segment,prefix=b,end=2000000000,step=1000", "ticket,step=1000"}

// A rewindFixture logs the keys of processes that use no table, so that only the store can protect them.
type rewindFixture struct {
	*testing.T
	log  issuedKeyLog
	tags []string
	open func() []strategies.Strategy
}

type rewindProcess struct {
	*rewindFixture
	plugin    *idgen.Plugin
	sequences []*idgen.Sequence
}

func newRewindFixture(t *testing.T, tags []string, open func() []strategies.Strategy) *rewindFixture {
	f := &rewindFixture{T: t, tags: tags, open: open}
	t.Cleanup(func() { f.log.check(t) })
	return f
}

func newSQLRewindFixture(t *testing.T, db *gorm.DB) *rewindFixture {
	return newRewindFixture(t, cachedSQLTags, func() []strategies.Strategy { return sqlStrategies(db) })
}

func (f *rewindFixture) startProcess() rewindProcess {
	p := rewindProcess{rewindFixture: f, plugin: longTimeout.New(f.open()...)}
	f.Cleanup(func() { require.NoError(f, p.plugin.Close()) })
	for _, tag := range f.tags {
		seq, err := p.plugin.Sequence(tag)
		require.NoError(f, err)
		p.sequences = append(p.sequences, seq)
	}
	return p
}

func (p rewindProcess) takeKeys(count int) {
	for i, seq := range p.sequences {
		for range count {
			testenv.WaitUntil(p, "a key", func() error {
				key, err := seq.Next(p.Context())
				if err == nil {
					p.log.addKeys(p.tags[i], []int64{key})
				}
				return err
			})
		}
	}
}

// takeKeysFor takes so few keys that no refill is due.
func (p rewindProcess) takeKeysFor(duration time.Duration) {
	for start := time.Now(); time.Since(start) < duration; time.Sleep(100 * time.Millisecond) {
		p.takeKeys(1)
	}
}

// takeKeysUntilRefill stops after maxSlowKeys, or when every sequence has reserved again.
func (p rewindProcess) takeKeysUntilRefill() {
	before := p.plugin.Stats()
	hasRefilled := func(a, b idgen.Stats) bool { return b.Reservations > a.Reservations }
	for i := 0; i < maxSlowKeys && !slices.EqualFunc(before, p.plugin.Stats(), hasRefilled); i++ {
		p.takeKeysFor(100 * time.Millisecond)
	}
}

// runWithActiveProcess has a new process start after rewind, once an active one has reserved again.
func (f *rewindFixture) runWithActiveProcess(active rewindProcess, rewind func()) {
	active.takeKeys(1)
	rewind()
	active.takeKeysUntilRefill()
	f.startProcess().takeKeys(100)
	active.takeKeys(100)
}

// startIdleProcess returns a process that has cached blocks and has issued nothing.
func (f *rewindFixture) startIdleProcess() rewindProcess {
	idle := f.startProcess()
	require.NoError(f, idle.plugin.Ready(f.Context()))
	return idle
}

var emptyingStatements = []string{"TRUNCATE TABLE", "DROP TABLE", "DELETE FROM"}

func emptyTables(t *testing.T, db *gorm.DB, statement string) {
	exec(t, db, statement+" idgen_segments")
	if db.Name() == "mysql" {
		exec(t, db, statement+" idgen_ticket_default")
	}
}

func TestValidationRecoversAnEmptiedTable(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		for _, statement := range emptyingStatements {
			t.Run(statement, func(t *testing.T) {
				t.Parallel()
				db := testenv.NewDatabase(t, kind).Open(t)
				f := newSQLRewindFixture(t, db)
				f.runWithActiveProcess(f.startProcess(), func() { emptyTables(t, db, statement) })
			})
		}
	})
}

// A new process moves each counter up to the end of the idle one's block. The test is not parallel,
// because the store must answer within 50 ms.
func TestValidationPrecedesTheFirstKeyOfAnIdleProcess(t *testing.T) {
	var idleProcesses []rewindProcess
	var rewinds []func()
	for _, kind := range testenv.Servers {
		for _, statement := range emptyingStatements {
			db := testenv.NewDatabase(t, kind).Open(t)
			idleProcesses = append(idleProcesses, newSQLRewindFixture(t, db).startIdleProcess())
			rewinds = append(rewinds, func() { emptyTables(t, db, statement) })
		}
	}
	redisFixture, server := newRedisRewindFixture(t)
	idleProcesses = append(idleProcesses, redisFixture.startIdleProcess())
	rewinds = append(rewinds, func() { server.Do("FLUSHALL") })
	time.Sleep(suspensionDelay)
	for i, idle := range idleProcesses {
		rewinds[i]()
		idle.startProcess().takeKeys(100)
		idle.takeKeys(100)
	}
}

func TestValidationDetectsARestoreFromBeforeFirstUse(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		f := newSQLRewindFixture(t, server.NewDatabase(t).Open(t))
		backup := server.Backup(t)
		f.runWithActiveProcess(f.startProcess(), func() { server.Restore(t, backup) })
	}, testenv.MariaDB, testenv.Postgres)
}

func TestValidationDetectsARepeatedRestore(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		f := newSQLRewindFixture(t, server.NewDatabase(t).Open(t))
		f.startProcess().takeKeys(1)
		backup := server.Backup(t)
		f.runWithActiveProcess(f.startProcess(), func() { server.Restore(t, backup) })
	}, testenv.MariaDB, testenv.Postgres)
}

func TestValidationDetectsAFailBack(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		primary := testenv.StartPrimary(t, kind)
		replica, front := testenv.StartReplica(t, kind, primary.Addr), testenv.StartProxy(t, primary.Addr)
		f := newSQLRewindFixture(t, primary.NewDatabase(t).At(front.Addr).Open(t))
		f.startProcess().takeKeys(1)
		primary.AwaitReplicas(t, replica)
		replica.Promote(t)
		front.Point(replica.Addr)
		active := f.startProcess()
		active.takeKeys(1)
		front.Point(primary.Addr)
		active.takeKeysUntilRefill()
		// So many keys take a bounded counter past the jump that it made on the replica.
		late := f.startProcess()
		keys := make([]int64, 2_000_000)
		require.NoError(t, late.sequences[1].NextN(t.Context(), keys))
		f.log.addKeys(f.tags[1], keys)
		active.takeKeys(100)
	}, testenv.MariaDB, testenv.Postgres)
}

func TestValidationDetectsACounterThatIsSetBack(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	f := newSQLRewindFixture(t, db)
	f.runWithActiveProcess(f.startProcess(), func() { exec(t, db, "UPDATE idgen_segments SET max_id = 0") })
}

// offsetStrategy wraps a strategy and transforms its keys.
type offsetStrategy struct{ strategies.Strategy }

func (s offsetStrategy) Open(spec strategies.Spec) (strategies.Source, error) {
	const offset = 1 << 20
	source, err := s.Strategy.Open(spec)
	reserve := source.Reserve
	source.Release = nil
	source.Reserve = func(ctx context.Context, req strategies.Request) (strategies.Block, error) {
		req.Floor = max(req.Floor-offset, 0)
		block, err := reserve(ctx, req)
		block.First += offset
		return block, err
	}
	return source, err
}

func TestValidationRecoversSeveralPrimariesThroughAWrapper(t *testing.T) {
	t.Parallel()
	for _, lostIndexes := range [][]int{{0}, {2}, {0, 1, 2}} {
		t.Run(fmt.Sprint(lostIndexes), func(t *testing.T) {
			t.Parallel()
			var dbs []*gorm.DB
			for range 3 {
				dbs = append(dbs, testenv.NewDatabase(t, testenv.Postgres).Open(t))
			}
			f := newRewindFixture(t, cachedSQLTags[:1], func() []strategies.Strategy {
				return []strategies.Strategy{offsetStrategy{segment.New(dbs...)}}
			})
			active := f.startProcess()
			active.takeKeys(20_000) // from every primary
			for _, i := range lostIndexes {
				exec(t, dbs[i], "UPDATE idgen_segments SET max_id = 0")
			}
			hasRecoveredAll := func() bool { return active.plugin.Stats()[0].Jumps == int64(len(lostIndexes)) }
			for i := 0; i < maxSlowKeys && !hasRecoveredAll(); i++ {
				active.takeKeysFor(100 * time.Millisecond)
			}
			require.True(t, hasRecoveredAll())
			f.startProcess().takeKeys(20_000)
			active.takeKeys(20_000)
		})
	}
}

func TestValidationDetectsAnOlderSQLiteFile(t *testing.T) {
	t.Parallel()
	database := testenv.NewDatabase(t, testenv.SQLite)
	path, _, _ := strings.Cut(strings.TrimPrefix(database.DSN(), "file:"), "?")
	db := database.Open(t)
	exec(t, db, "PRAGMA journal_mode = DELETE")
	f := newSQLRewindFixture(t, db)
	f.startProcess().takeKeys(1)
	older, err := os.ReadFile(path)
	require.NoError(t, err)
	f.runWithActiveProcess(f.startProcess(), func() { require.NoError(t, os.WriteFile(path, older, 0o600)) })
}

func TestValidationIgnoresARollbackOnSQLite(t *testing.T) {
	t.Parallel()
	type Order struct {
		ID int64 `idgen:"segment"`
	}
	db := testenv.NewDatabase(t, testenv.SQLite).Open(t)
	p, seq := process(t, db, "segment")
	require.NoError(t, db.Use(p))
	require.NoError(t, db.AutoMigrate(&Order{}))
	first := next(t, seq)
	tx := db.Begin()
	require.NoError(t, tx.Create(&Order{}).Error)
	require.NoError(t, tx.Rollback().Error)
	time.Sleep(suspensionDelay)
	require.Equal(t, first+1, next(t, seq))
}

func newRedisRewindFixture(t *testing.T) (*rewindFixture, *testenv.Redis) {
	tags := []string{"redis,mode=counter,prefix=a,step=1000", "redis,mode=counter,prefix=b,step=1000,end=2000000000"}
	server := testenv.StartRedis(t)
	client := testenv.RedisClient(t, server.Addr)
	return newRewindFixture(t, tags, func() []strategies.Strategy { return []strategies.Strategy{redisid.New(client)} }), server
}

func TestValidationDetectsARewoundRedis(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) (*rewindFixture, *testenv.Redis) {
		t.Parallel()
		return newRedisRewindFixture(t)
	}
	t.Run("flush", func(t *testing.T) {
		f, server := start(t)
		f.runWithActiveProcess(f.startProcess(), func() { server.Do("FLUSHALL") })
	})
	t.Run("old keys", func(t *testing.T) {
		f, server := start(t)
		server.Do("MSET", "icr:a", 0, "icr:b", 0)
		f.runWithActiveProcess(f.startProcess(), func() {
			server.Do("MSET", "icr:a", 0, "icr:b", 0)
			server.Do("HSET", "idgen:counter:{icr:a}", "top", 0)
			server.Do("HSET", "idgen:counter:{icr:b}", "top", 0)
		})
	})
	t.Run("repeated restore", func(t *testing.T) {
		f, server := start(t)
		f.startProcess().takeKeys(1)
		server.Do("SAVE")
		restore := func() {
			server.Kill()
			server.Start()
		}
		restore()
		f.runWithActiveProcess(f.startProcess(), restore)
	})
}

func TestValidationSharesAQueryAndStopsWhenIdle(t *testing.T) {
	t.Parallel()
	database := testenv.NewDatabase(t, testenv.MariaDB)
	proxy := testenv.StartProxy(t, database.Addr)
	db := database.At(proxy.Addr).Open(t)
	var tags []string
	for i := range 20 {
		tags = append(tags, fmt.Sprint("segment,prefix=p", i))
	}
	p := newRewindFixture(t, tags, func() []strategies.Strategy { return sqlStrategies(db) }).startProcess()
	var requestCount, sharedCount atomic.Int64
	proxy.Filter(func(isRequest bool, data []byte) bool {
		if isRequest {
			requestCount.Add(1)
		}
		if isRequest && strings.Count(string(data), " WHEN ") == 2*len(tags) { // a counter has two rows
			sharedCount.Add(1)
		}
		return true
	})
	testenv.WaitUntil(t, "a query for all counters", func() error {
		p.takeKeysFor(100 * time.Millisecond)
		if sharedCount.Load() == 0 {
			return os.ErrNotExist
		}
		return nil
	})
	time.Sleep(suspensionDelay)
	requestCount.Store(0)
	time.Sleep(suspensionDelay)
	require.Zero(t, requestCount.Load())

	proxy.Hold(true, true)
	p.takeKeysFor(suspensionDelay)
	for _, stats := range p.plugin.Stats() {
		require.EqualValues(t, 1, stats.Reservations, "a frozen store must leave the cache in use")
		require.EqualValues(t, 1, stats.Waits)
	}
	proxy.Hold(false, false)
}
