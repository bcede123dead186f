package integration_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

const counterTag = "redis,prefix=order,mode=counter"

func startCounter(t *testing.T) *testenv.Redis {
	server := testenv.StartRedis(t)
	server.Do("SET", "icr:order", 0)
	return server
}

func readCounter(t *testing.T, server *testenv.Redis) int64 {
	value, err := server.Client.Get(t.Context(), "icr:order").Int64()
	require.NoError(t, err)
	return value
}

func restartRedis(server *testenv.Redis) {
	server.Kill()
	server.Start()
}

func TestUnreachablePrimaryIsNotReportedAsExhausted(t *testing.T) {
	a, b := startCounter(t), startCounter(t)
	seq := keytest.OpenClient(t, redisid.New(a.Client, b.Client), counterTag+",end=4")
	require.Equal(t, []int64{1, 3}, keytest.TakeBatch(t, seq, 2))
	b.Kill()
	err := keytest.RequireNextError(t, seq)
	require.ErrorIs(t, err, idgen.ErrUnavailable)
	require.NotErrorIs(t, err, idgen.ErrExhausted)
}

func TestRedisCounterReleasesNothingAfterARestart(t *testing.T) {
	t.Parallel()
	server := startCounter(t)
	p := keytest.NewPlugin(t, redisid.New(server.Client))
	keytest.TakeSingleKeys(t, keytest.OpenSequence(t, p, counterTag+",step=100"), 2)
	server.Do("SAVE")
	restartRedis(server)
	before := readCounter(t, server)
	require.NoError(t, p.Close())
	require.Equal(t, before, readCounter(t, server))
}

func TestRedisBoundedCounterStaysSmallForEveryUserOfThePrefix(t *testing.T) {
	t.Parallel()
	const capacity, bounded = 99_999_999, counterTag + ",end=99999999"
	server := startCounter(t)
	last := keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), bounded))
	for _, tag := range []string{bounded, counterTag, bounded, counterTag} {
		server.Do("SAVE")
		lost := keytest.TakeBatch(t, keytest.OpenClient(t, redisid.New(server.Client), tag), 10_000)
		restartRedis(server)
		key := keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), tag))
		require.Greater(t, key, lost[len(lost)-1])
		require.LessOrEqual(t, key, last+1+(capacity-last)/2048)
		last = key
	}
}

func TestRedisBoundedCounterContinuesAboveTheTablesWhenAllIsLost(t *testing.T) {
	t.Parallel()
	type Invoice struct {
		ID string `gorm:"size:32" idgen:"redis,prefix=order,mode=counter,format=INV-%08d"`
	}
	server, db := startCounter(t), testenv.NewDatabase(t, testenv.SQLite)
	create := func() string {
		conn, invoice := db.Open(t), Invoice{}
		require.NoError(t, conn.Use(keytest.NewPlugin(t, redisid.New(server.Client))))
		require.NoError(t, conn.AutoMigrate(&invoice))
		require.NoError(t, conn.Create(&invoice).Error)
		return invoice.ID
	}
	require.Equal(t, "INV-00000001", create())
	restartRedis(server)
	require.Equal(t, "INV-00048830", create())
}

func TestRedisRaiseHidesNoLoss(t *testing.T) {
	t.Parallel()
	server := startCounter(t)
	keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), counterTag))
	server.Do("SAVE")
	server.Kill()
	server.Start()
	require.NoError(t, redisid.New(server.Client).Raise(t.Context(), "order", 10))
	require.Greater(t, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), counterTag)), int64(1e13))
}

// One key takes a whole stride of numbers, so a skip of 1 would not pass the second primary's lost key.
func TestRedisRecoverySkipCoversOneLostKeyOnEachPrimary(t *testing.T) {
	const tag = counterTag + ",end=999"
	a, b := startCounter(t), startCounter(t)
	seq := keytest.OpenClient(t, redisid.New(a.Client, b.Client), tag)
	require.Equal(t, []int64{1, 2}, keytest.TakeSingleKeys(t, seq, 2))
	b.Do("SAVE")
	require.Equal(t, []int64{3, 4}, keytest.TakeSingleKeys(t, seq, 2))
	b.Kill()
	b.Start()
	require.Equal(t, []int64{5, 6}, keytest.TakeSingleKeys(t, keytest.OpenClient(t, redisid.New(a.Client, b.Client), tag), 2))
}

func TestRedisExhaustedCallLeavesRecoveryToALargerEnd(t *testing.T) {
	t.Parallel()
	const tag = counterTag + ",step=1,end=3"
	server := startCounter(t)
	seq := keytest.OpenClient(t, redisid.New(server.Client), tag)
	keytest.TakeBatch(t, keytest.OpenClient(t, redisid.New(server.Client), tag), 3)
	server.Do("SAVE")
	restartRedis(server)
	for range 50 {
		require.ErrorIs(t, keytest.RequireNextError(t, seq), idgen.ErrExhausted)
	}
	for range 10 {
		plugin := keytest.NewPlugin(t, redisid.New(server.Client))
		require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, plugin, tag)), idgen.ErrExhausted)
		require.NoError(t, plugin.Close())
	}
	statuses, err := redisid.New(server.Client).Status(t.Context())
	require.NoError(t, err)
	require.Len(t, statuses, 1)
	require.EqualValues(t, 3, statuses[0].Position)
	require.EqualValues(t, 5, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), counterTag+",step=1,end=10")))
}
