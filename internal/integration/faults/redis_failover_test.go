package faults

import (
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

// A splitRedis is a primary whose clients are in two halves, so that a failover can leave one behind.
type splitRedis struct {
	*sequenceWorkload
	primary     *testenv.Redis
	front, rest *testenv.Proxy
}

// newSplitRedis has a sequenceWorkload on the default mode, the only one that allows two writable primaries.
func newSplitRedis(t *testing.T) *splitRedis {
	s := &splitRedis{primary: testenv.StartRedis(t)}
	s.front, s.rest = testenv.StartProxy(t, s.primary.Addr), testenv.StartProxy(t, s.primary.Addr)
	s.sequenceWorkload = newSequenceWorkload(t, redisTags[:2], func(n int) ([]strategies.Strategy, io.Closer) {
		rdb := redis.NewClient(&redis.Options{Addr: []string{s.front.Addr, s.rest.Addr}[n%2]})
		return []strategies.Strategy{redisid.New(rdb)}, rdb
	})
	return s
}

func (s *splitRedis) laggingReplica() *testenv.Redis {
	replica := testenv.StartRedis(s.T)
	replica.Follow(s.primary.Addr)
	lag(s.sequenceWorkload, s.primary, replica)
	return replica
}

// promote makes replica the primary of one half of the clients, and returns the old one.
func (s *splitRedis) promote(replica *testenv.Redis) (old *testenv.Redis) {
	replica.Do("REPLICAOF", "NO", "ONE")
	replica.Do("CONFIG", "SET", "masterauth", "")
	s.front.Point(replica.Addr)
	old, s.primary = s.primary, replica
	return old
}

// heal ends a split.
func (s *splitRedis) heal(old *testenv.Redis) {
	old.Kill()
	s.rest.Point(s.primary.Addr)
}

// moveMarks leaves the marks as a clock would that was ahead and has come back.
func (s *splitRedis) moveMarks(ahead time.Duration) {
	for _, prefix := range []string{"ordered", "cached"} {
		s.primary.Do("HINCRBY", "idgen:mark:"+prefix, "second", int64(ahead.Seconds()))
	}
	s.progress()
}

// overlap gives two primaries time to run into each other.
func (s *splitRedis) overlap() {
	time.Sleep(200 * time.Millisecond)
	s.progress()
}

func restartRedis(server *testenv.Redis) {
	server.Kill()
	server.Start()
}

func TestRedisTwoWritablePrimaries(t *testing.T) {
	for name, fault := range map[string]func(s *splitRedis){
		"the old one goes on": func(s *splitRedis) { s.promote(s.laggingReplica()) },
		"the old one restarts empty": func(s *splitRedis) {
			replica := s.laggingReplica()
			s.primary.Kill()
			s.promote(replica).Start()
		},
		"the old one restarts from its snapshot": func(s *splitRedis) {
			s.primary.Do("SAVE")
			restartRedis(s.promote(s.laggingReplica()))
		},
		"the new one has no mark": func(s *splitRedis) {
			replica := s.laggingReplica()
			replica.Do("REPLICAOF", "NO", "ONE")
			replica.Do("FLUSHALL")
			s.promote(replica)
		},
		"a chain of failovers": func(s *splitRedis) {
			for range 4 { // once around the lanes
				old := s.promote(s.laggingReplica())
				s.overlap()
				s.heal(old)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSplitRedis(t)
			fault(s)
			s.join(2)
			s.overlap()
		})
	}
}

func TestRedisPromotedServerHasAClockThatIsBehind(t *testing.T) {
	s := newSplitRedis(t)
	for round := range rounds(2, 10) {
		s.moveMarks(time.Minute)
		replica := s.laggingReplica()
		s.lose(round, s.primary.Kill, func() { s.heal(s.promote(replica)) })
	}
}

func TestRedisLosesDataWhileTheMarkIsAhead(t *testing.T) {
	const fiveYears = 5 * 365 * 24 * time.Hour
	t.Run("all of it, and a process that was idle remembers an early key", func(t *testing.T) {
		server := testenv.StartRedis(t)
		_, idle := sequence(t, idgen.Config{}, redisid.New(server.Client), "redis")
		_, busy := sequence(t, idgen.Config{}, redisid.New(server.Client), "redis")
		next(t, busy)
		server.Do("HINCRBY", "idgen:mark:default", "second", int64(fiveYears.Seconds()))
		next(t, idle)
		keys := make([]int64, 1_000_000)
		require.NoError(t, busy.NextN(t.Context(), keys))
		server.Do("FLUSHALL")
		require.Greater(t, next(t, idle), keys[len(keys)-1])
	})
	t.Run("back to one snapshot, several times", func(t *testing.T) {
		s := newSplitRedis(t)
		s.moveMarks(fiveYears)
		s.primary.Do("SAVE")
		for round := range rounds(3, 20) {
			s.progress()
			s.lose(round, s.primary.Kill, s.primary.Start)
		}
	})
}

// denseKey takes a key of mode=counter in a new process.
func denseKey(t *testing.T, server *testenv.Redis) int64 {
	_, seq := sequence(t, idgen.Config{}, redisid.New(server.Client), "redis,prefix=dense,mode=counter")
	return next(t, seq)
}

func TestRedisCounterJumpsOnlyForACause(t *testing.T) {
	const hash, jumped = "idgen:counter:{icr:dense}", int64(1e13)
	start := func(t *testing.T) *testenv.Redis {
		server := testenv.StartRedis(t)
		server.Do("SET", "icr:dense", 0)
		require.EqualValues(t, 1, denseKey(t, server))
		return server
	}
	replID := func(server *testenv.Redis) string { return server.Info("replication", "master_replid") }

	t.Run("not at a first replica, nor along with it", func(t *testing.T) {
		primary, replica := start(t), testenv.StartRedis(t)
		before := replID(primary)
		replica.Follow(primary.Addr) // a backup by redis-cli --rdb is the same to the primary
		require.NotEqual(t, before, replID(primary))
		require.EqualValues(t, 2, denseKey(t, primary))
		require.Equal(t, replID(primary), primary.Client.HGet(t.Context(), hash, "incarnation").Val(), "or the first release would jump")

		replica.Do("REPLICAOF", "NO", "ONE")
		require.Greater(t, denseKey(t, replica), jumped)
		require.EqualValues(t, 3, denseKey(t, primary))
	})
	t.Run("at a fail-back with no restart", func(t *testing.T) {
		primary, replica := start(t), testenv.StartRedis(t)
		replica.Follow(primary.Addr)
		replica.Do("REPLICAOF", "NO", "ONE")
		require.EqualValues(t, 2, denseKey(t, primary))
		primary.Follow(replica.Addr) // which takes the 2 back
		primary.Do("REPLICAOF", "NO", "ONE")
		require.Greater(t, denseKey(t, primary), jumped)
	})
}

func TestRedisMixedFaults(t *testing.T) {
	seed := uint64(1)
	if *long {
		seed = rand.Uint64()
	}
	forEachSeed(t, seed, mixRedisFaults)
}

func mixRedisFaults(t *testing.T, seed uint64) {
	random, s := rand.New(rand.NewPCG(seed, 0)), newSplitRedis(t)

	// The clients of mode=counter all follow a failover at once.
	s.primary.Do("SET", "icr:dense", 0)
	counters := newSequenceWorkload(t, redisTags[2:], func(int) ([]strategies.Strategy, io.Closer) {
		rdb := dial(s.front.Addr)()
		return []strategies.Strategy{redisid.New(rdb)}, rdb
	})

	lose := func(breakStore, recoverStore func()) {
		keepClients := random.IntN(2)
		s.lose(keepClients, func() { counters.retire(2 * keepClients); breakStore() }, recoverStore)
		counters.join(2)
	}
	flush := func() { s.primary.Do("FLUSHALL") }
	faults := []struct {
		name string
		run  func()
	}{
		{"snapshot", func() { s.primary.Do("SAVE") }},
		{"crash", func() { lose(s.primary.Kill, s.primary.Start) }},
		{"FLUSHALL", func() { lose(nothing, flush) }},
		{"SCRIPT FLUSH", func() { s.primary.Do("SCRIPT", "FLUSH") }},
		{"lost reply", s.front.LoseReply},
		{"failover", func() {
			replica := s.laggingReplica()
			lose(s.primary.Kill, func() { s.heal(s.promote(replica)) })
		}},
		{"two primaries", func() {
			replica := s.laggingReplica()
			counters.retire(0) // they assume one writable primary
			old := s.promote(replica)
			counters.join(2)
			s.overlap()
			s.heal(old)
		}},
		{"failover to a clock that is behind", func() {
			s.moveMarks(time.Duration(1+random.IntN(1_000_000)) * time.Hour / 10)
			replica := s.laggingReplica()
			lose(s.primary.Kill, func() { s.heal(s.promote(replica)) })
			s.lose(0, nothing, func() { flush(); s.primary.Do("SAVE") }) // back to the present
		}},
	}
	for range rounds(1, 15) {
		for _, i := range random.Perm(len(faults)) {
			t.Log(faults[i].name)
			faults[i].run()
			s.progress()
			counters.progress()
		}
	}
}
