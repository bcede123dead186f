package strategies_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

// takeLane takes a key of the default mode, and returns the lane that it lies in.
func takeLane(t *testing.T, server *testenv.Redis, prefix string) int64 {
	const runLength, laneCount = 131072, 4
	key := keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), "redis,prefix="+prefix))
	return key / runLength % laneCount
}

func promoteReplica(t *testing.T, primary, replica *testenv.Redis) {
	primary.Do("INCR", "writes")
	testenv.WaitUntil(t, "replication", func() error {
		if replica.Client.Get(t.Context(), "writes").Val() != primary.Client.Get(t.Context(), "writes").Val() {
			return fmt.Errorf("%s lags", replica.Addr)
		}
		return nil
	})
	replica.Do("REPLICAOF", "NO", "ONE")
}

func TestRedisPromotionIsDetectedAfterResetStat(t *testing.T) {
	t.Parallel()
	primary, replica := testenv.StartRedis(t), testenv.StartRedis(t)
	replica.Follow(primary.Addr)
	require.Zero(t, takeLane(t, primary, "order"))
	promoteReplica(t, primary, replica)
	replica.Do("CONFIG", "RESETSTAT")
	require.NotZero(t, takeLane(t, replica, "order"))

	primary.Do("SAVE")
	primary.Kill()
	primary.Start()
	require.NotEmpty(t, strings.Trim(primary.Info("replication", "master_replid2"), "0"))
	require.Zero(t, takeLane(t, primary, "order"), "a restart from a snapshot is no promotion")
}

func TestRedisCounterDetectsFailBackAfterResetStat(t *testing.T) {
	t.Parallel()
	first, second := testenv.StartRedis(t), testenv.StartRedis(t)
	takeKey := func(server *testenv.Redis) int64 {
		return keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), counterTag))
	}
	first.Do("SET", "icr:order", 0)
	second.Follow(first.Addr)
	takeKey(first)
	promoteReplica(t, first, second)
	first.Follow(second.Addr)
	promoteReplica(t, second, first)
	lostKey := takeKey(second)
	first.Do("CONFIG", "RESETSTAT")
	require.Greater(t, takeKey(first), lostKey)
}

func TestRedisPromotedReplicasChooseLanesIndependently(t *testing.T) {
	t.Parallel()
	const prefixCount = 40 // each is one trial
	takeLanes := func(server *testenv.Redis) (lanes []int64) {
		for i := range prefixCount {
			lanes = append(lanes, takeLane(t, server, fmt.Sprint("p", i)))
		}
		return lanes
	}
	original, primary := testenv.StartRedis(t), testenv.StartRedis(t)
	primary.Follow(original.Addr)
	promoteReplica(t, original, primary)
	primaryLanes := takeLanes(primary)
	var replicaLanes [2][]int64
	for i := range replicaLanes {
		replica := testenv.StartRedis(t)
		replica.Follow(primary.Addr)
		promoteReplica(t, primary, replica)
		replicaLanes[i] = takeLanes(replica)
		for prefix, lane := range replicaLanes[i] {
			require.NotContains(t, []int64{0, primaryLanes[prefix]}, lane)
		}
	}
	require.NotEqual(t, replicaLanes[0], replicaLanes[1])
}

func TestRedisWithoutRunIDIsLoggedOnce(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	countWarnings := func() int {
		var log bytes.Buffer
		p := idgen.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}.New(redisid.New(server.Client))
		seq := keytest.OpenSequence(t, p, clockTag)
		for range 3 {
			time.Sleep(2 * time.Millisecond) // the script identifies the server once in each millisecond
			keytest.NextKey(t, seq)
		}
		require.NoError(t, p.Close())
		return strings.Count(log.String(), "no run_id")
	}
	require.Zero(t, countWarnings())
	server.Do("ACL", "SETUSER", "default", "-info")
	require.Equal(t, 1, countWarnings())
}
