package faults

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

// loseOneOfThree hangs one primary, and kills another once the first is back.
func loseOneOfThree(c *sequenceWorkload, primaries ...*testenv.Process) {
	carryOn := func() {
		c.progress()
		c.join(1)
		c.progress()
		c.requireNoFailure()
	}
	primaries[0].Freeze()
	carryOn()
	primaries[0].Thaw()
	primaries[1].Kill()
	carryOn()
}

func TestOnePrimaryOfThreeHangsOrDies(t *testing.T) {
	t.Run("Redis", func(t *testing.T) {
		a, b, c := testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartRedis(t)
		loseOneOfThree(newSequenceWorkload(t, redisTags, func(int) ([]strategies.Strategy, io.Closer) {
			return []strategies.Strategy{redisid.New(a.Client, b.Client, c.Client)}, nil
		}), a.Process, b.Process)
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := testenv.StartCluster(t, false)
		for _, master := range cluster.Masters {
			master.Do("CONFIG", "SET", "cluster-node-timeout", 600000) // or it would take the whole cluster down
		}
		rdb := cluster.NewClient()
		t.Cleanup(func() { _ = rdb.Close() })
		loseOneOfThree(newSequenceWorkload(t, redisTags, func(int) ([]strategies.Strategy, io.Closer) {
			return []strategies.Strategy{redisid.Config{HashTags: cluster.Tags}.New(rdb)}, nil
		}), cluster.Masters[0].Process, cluster.Masters[1].Process)
	})
	t.Run("MySQL", func(t *testing.T) {
		dbs, processes := testenv.StartStrided(t)
		loseOneOfThree(newSequenceWorkload(t, sqlTags[:3], func(int) ([]strategies.Strategy, io.Closer) {
			return []strategies.Strategy{segment.New(dbs...), ticket.New(dbs...)}, nil
		}), processes...)
	})
}

// A store is a strategy behind a proxy.
type store struct {
	proxy  *testenv.Proxy
	target string
	open   func() strategies.Strategy
}

func redisStore(t *testing.T) store {
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -1}) // it would wait for ever
	t.Cleanup(func() { _ = rdb.Close() })
	return store{proxy, server.Addr, func() strategies.Strategy { return redisid.New(rdb) }}
}

func sqlStore[S strategies.Strategy](kind testenv.Kind, open func(*gorm.DB) S) func(*testing.T) store {
	return func(t *testing.T) store {
		d := testenv.NewDatabase(t, kind)
		proxy := testenv.StartProxy(t, d.Addr)
		db := d.At(proxy.Addr).Open(t)
		return store{proxy, d.Addr, func() strategies.Strategy { return open(db) }}
	}
}

func oneSegment(db *gorm.DB) *segment.Strategy { return segment.New(db) }
func oneTicket(db *gorm.DB) *ticket.Strategy   { return ticket.New(db) }

type storeCase struct {
	tag   string
	store func(*testing.T) store
}

func onStores(t *testing.T, cases []storeCase, test func(*testing.T, store, string)) {
	for _, c := range cases {
		t.Run(c.tag, func(t *testing.T) {
			t.Parallel()
			test(t, c.store(t), c.tag)
		})
	}
}

func TestCachedKeysRideOutAnOutage(t *testing.T) {
	warmUp, outage := 5*time.Second, 10*time.Second
	if *long {
		warmUp, outage = 3*time.Minute, time.Minute
	}
	onStores(t, []storeCase{
		{"redis,step=1000", redisStore},
		{"redis,mode=counter,step=1000", redisStore},
		{"segment", sqlStore(testenv.Postgres, oneSegment)},
		{"ticket,step=1000", sqlStore(testenv.MySQL, oneTicket)},
		{"snowflake", sqlStore(testenv.MariaDB, snowflake.New)},
	}, func(t *testing.T, s store, tag string) {
		p, seq := sequence(t, idgen.Config{}, s.open(), tag)
		next(t, seq)
		load := func(d time.Duration) { // 20,000 keys a second
			ticker := time.NewTicker(10 * time.Millisecond)
			defer ticker.Stop()
			for end := time.Now().Add(d); time.Now().Before(end); <-ticker.C {
				require.NoError(t, seq.NextN(t.Context(), make([]int64, 200)))
			}
		}
		load(warmUp)
		s.proxy.Point("")
		load(outage)
		require.ErrorIs(t, p.Ready(t.Context()), idgen.ErrUnavailable)
		s.proxy.Point(s.target)
		testenv.WaitUntil(t, "readiness", func() error { return p.Ready(t.Context()) })
	})
}

// The store stays frozen until the calls have returned, so it cannot be what ends them.
func TestCallerIsAnsweredWhileTheStoreIsFrozen(t *testing.T) {
	t.Parallel()
	onStores(t, []storeCase{
		{"redis", redisStore},
		{"redis,mode=counter", redisStore},
		{"redis,mode=incr", redisStore},
		{"segment,step=1", sqlStore(testenv.Postgres, oneSegment)},
		{"segment", sqlStore(testenv.MySQL, oneSegment)},
		{"ticket", sqlStore(testenv.MariaDB, oneTicket)},
		{"snowflake", sqlStore(testenv.MySQL, snowflake.New)},
	}, func(t *testing.T, s store, tag string) {
		for name, newContext := range map[string]func() (context.Context, context.CancelFunc){
			"no deadline": func() (context.Context, context.CancelFunc) { return context.Background(), nothing },
			"deadline": func() (context.Context, context.CancelFunc) {
				return context.WithTimeout(t.Context(), 100*time.Millisecond)
			},
		} {
			_, seq := sequence(t, idgen.Config{Timeout: time.Second}, s.open(), tag)
			resume := func() error {
				_, err := seq.Next(t.Context())
				return err
			}
			if tag != "segment" && tag != "snowflake" { // those would have keys in hand
				testenv.WaitUntil(t, "a first key", resume)
			}
			s.proxy.Hold(true, true)
			answer := make(chan error, 1)
			go func() {
				ctx, cancel := newContext()
				defer cancel()
				_, err := seq.Next(ctx)
				answer <- err
			}()
			select {
			case err := <-answer:
				assert.ErrorIs(t, err, idgen.ErrUnavailable, name)
				assert.ErrorIs(t, err, context.DeadlineExceeded, name)
			case <-time.After(30 * time.Second):
				t.Errorf("%s: the caller hangs", name)
			}
			s.proxy.Point(s.target)
			testenv.WaitUntil(t, "service", resume)
		}
	})
}

// Each caller that waited would add a request of its own, or end with its own deadline.
func TestSilentStoreFailsCallersAtOnceAndResumes(t *testing.T) {
	t.Parallel()
	onStores(t, []storeCase{
		{"redis", redisStore},
		{"segment,step=1", sqlStore(testenv.Postgres, oneSegment)},
		{"ticket", sqlStore(testenv.MariaDB, oneTicket)},
	}, func(t *testing.T, s store, tag string) {
		_, seq := sequence(t, idgen.Config{Timeout: time.Second}, s.open(), tag)
		call := func(ctx context.Context) error {
			_, err := seq.Next(ctx)
			return err
		}
		testenv.WaitUntil(t, "a first key", func() error { return call(t.Context()) })
		s.proxy.Hold(true, true)
		for range 2 { // the first caller can give up just before the request does
			require.ErrorIs(t, call(t.Context()), idgen.ErrUnavailable)
		}

		patient, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		for range 100 {
			err := call(patient)
			require.ErrorIs(t, err, idgen.ErrUnavailable)
			require.NotErrorIs(t, err, idgen.ErrMisconfigured)
		}
		require.NoError(t, patient.Err(), "the callers waited for the store")

		s.proxy.Point(s.target)
		testenv.WaitUntil(t, "service", func() error { return call(t.Context()) })
	})
}
