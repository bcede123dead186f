package adoption_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/integration"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

func TestMain(m *testing.M) { integration.Main(m) }

// createsPerStep is how many rows each running writer adds in one step of a recipe.
const createsPerStep = 60

// A fleet is the running writers of a service, and all keys that they have stored.
type fleet struct {
	t       *testing.T
	shards  []*gorm.DB // without idgen
	pools   []*gorm.DB // of the new version
	writers []*writer
	paused  sync.RWMutex

	mu   sync.Mutex
	keys []int64
}

type writer struct {
	creates atomic.Int64
	stopped atomic.Bool
	stop    func()
}

// A create adds one row to a shard, and returns its key.
type create func(shard int) (int64, error)

// newFleet makes two shards, each with a table of orders.
func newFleet(t *testing.T, server *testenv.SQL) (*fleet, []testenv.Database) {
	f, databases := &fleet{t: t}, []testenv.Database{server.NewDatabase(t), server.NewDatabase(t)}
	for _, d := range databases {
		db := d.Open(t)
		require.NoError(t, db.Table("orders").AutoMigrate(&oldOrder{}))
		f.shards = append(f.shards, db)
	}
	return f, databases
}

type oldOrder struct {
	ID   int64
	Note string
}

// insert adds a row without idgen. A key of zero leaves it to the database.
func (f *fleet) insert(shard int, key int64) (int64, error) {
	order := oldOrder{ID: key}
	err := f.shards[shard].Table("orders").Create(&order).Error
	return order.ID, err
}

// start runs a writer that takes the shards in turn. No create may fail.
func (f *fleet) start(create create, atStop func()) *writer {
	w, done := new(writer), make(chan struct{})
	w.stop = sync.OnceFunc(func() {
		w.stopped.Store(true)
		<-done
		if atStop != nil {
			atStop()
		}
	})
	f.t.Cleanup(w.stop)
	f.writers = append(f.writers, w)
	go func() {
		defer close(done)
		for !w.stopped.Load() {
			f.paused.RLock()
			key, err := create(int(w.creates.Load()) % len(f.shards))
			f.paused.RUnlock()
			if !assert.NoError(f.t, err) {
				w.stopped.Store(true)
			}
			f.mu.Lock()
			f.keys = append(f.keys, key)
			f.mu.Unlock()
			w.creates.Add(1)
		}
	}()
	return w
}

// deploy starts a process of the new version, with connections of its own. row returns a new row
// and its key field.
func (f *fleet) deploy(databases []testenv.Database, strategy strategies.Strategy, row func() (any, *int64)) *writer {
	ids := idgen.New(strategy)
	var shards []*gorm.DB
	for _, d := range databases {
		db := d.Open(f.t)
		model, _ := row()
		require.NoError(f.t, db.Use(ids))
		require.NoError(f.t, db.Table("orders").AutoMigrate(model))
		shards = append(shards, db)
	}
	f.pools = append(f.pools, shards...)
	return f.start(func(shard int) (int64, error) {
		order, key := row()
		err := shards[shard].Table("orders").Create(order).Error
		return *key, err
	}, func() { assert.NoError(f.t, ids.Close()) })
}

// step waits until every running writer has added some more rows.
func (f *fleet) step() {
	f.t.Helper()
	for _, w := range f.writers {
		goal := w.creates.Load() + createsPerStep
		testenv.WaitUntil(f.t, "writing", func() error {
			if w.stopped.Load() || w.creates.Load() >= goal {
				return nil
			}
			return errors.New("a writer is stuck")
		})
	}
	require.False(f.t, f.t.Failed())
}

// restart holds the writers back while the server is down, since nobody could write then. before
// runs after their last create.
func (f *fleet) restart(server *testenv.SQL, before func()) {
	f.paused.Lock()
	defer f.paused.Unlock()
	before()
	server.Restart()
	for _, db := range slices.Concat(f.shards, f.pools) {
		pool := testenv.Pool(f.t, db)
		pool.SetMaxIdleConns(0) // which drops the dead connections
		pool.SetMaxIdleConns(2)
	}
}

// finish stops the writers, and checks that the shards hold exactly their keys, each only once.
func (f *fleet) finish() {
	for _, w := range f.writers {
		w.stop()
	}
	var stored []int64
	for _, db := range f.shards {
		var keys []int64
		require.NoError(f.t, db.Table("orders").Pluck("id", &keys).Error)
		stored = append(stored, keys...)
	}
	slices.Sort(stored)
	slices.Sort(f.keys)
	require.True(f.t, slices.Equal(f.keys, stored), "the writers were told other keys than the tables hold")
	require.Zero(f.t, len(f.keys)-len(slices.Compact(stored)), "keys are repeated")
	f.t.Log(len(f.keys), "creates")
}

func exec(t *testing.T, db *gorm.DB, format string, args ...any) {
	t.Helper()
	require.NoError(t, db.Exec(fmt.Sprintf(format, args...)).Error)
}
