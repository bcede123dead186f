package strategies_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/keytest"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/redisid"
)

func loadRedisDump(t *testing.T, format string) *testenv.Redis {
	dump, err := os.ReadFile("../testdata/" + format + "/redis.txt")
	require.NoError(t, err)
	server := testenv.StartRedis(t)
	for line := range strings.Lines(string(dump)) {
		if !strings.HasPrefix(line, "#") {
			server.Do(toArgs(strings.Split(strings.TrimSpace(line), "\t"))...)
		}
	}
	return server
}

// recordRedisIdentity makes a loaded dump look as if this server had written it. It adds no field.
func recordRedisIdentity(t *testing.T, server *testenv.Redis) {
	replicationID, runID := server.Info("replication", "master_replid"), server.Info("server", "run_id")
	identity := map[string]string{"incarnation": replicationID, "replid": replicationID, "server": runID + "/0", "run_id": runID}
	for _, hash := range server.Client.Keys(t.Context(), "idgen:*").Val() {
		for field, value := range identity {
			if server.Client.HExists(t.Context(), hash, field).Val() {
				server.Do("HSET", hash, field, value)
			}
		}
	}
}

func TestRedisOpensEachFormat(t *testing.T) {
	for format, lastClockKey := range map[string]int64{"format1": 408002904198319568, "format2": 409073215007656734} {
		t.Run(format+" on the server that wrote it", func(t *testing.T) {
			server := loadRedisDump(t, format)
			recordRedisIdentity(t, server)
			plain, tagged := keytest.NewPlugin(t, redisid.New(server.Client)), keytest.NewPlugin(t, redisid.Config{HashTags: []string{"a", "b"}}.New(server.Client))
			require.Equal(t, []int64{4, 5}, keytest.TakeSingleKeys(t, keytest.OpenSequence(t, plain, "redis,prefix=invoice,mode=counter"), 2))
			require.Equal(t, []int64{5, 4}, keytest.TakeSingleKeys(t, keytest.OpenSequence(t, tagged, "redis,prefix=tagged,mode=counter"), 2))
			require.Greater(t, keytest.NextKey(t, keytest.OpenSequence(t, plain, clockTag)), lastClockKey)
			require.Equal(t, []int64{1, 0}, remainders(keytest.TakeSingleKeys(t, keytest.OpenSequence(t, tagged, "redis,prefix=tagged"), 2), 2))
			require.ErrorIs(t, keytest.RequireNextError(t, keytest.OpenSequence(t, plain, "redis,prefix=tagged")), strategies.ErrMisconfigured)
			require.Equal(t, "1/1 epoch 1704067200", server.Client.HGet(t.Context(), "idgen:mark:order", "place").Val())
		})
		t.Run(format+" on another server", func(t *testing.T) {
			plugin := keytest.NewPlugin(t, redisid.New(loadRedisDump(t, format).Client))
			require.Greater(t, keytest.NextKey(t, keytest.OpenSequence(t, plugin, "redis,prefix=invoice,mode=counter")), int64(1e13))
			require.Greater(t, keytest.NextKey(t, keytest.OpenSequence(t, plugin, clockTag)), lastClockKey)
		})
	}
}

func TestRedisKeepsTheCapacityOfFormatTwo(t *testing.T) {
	t.Parallel()
	const tag = "redis,prefix=bounded,mode=counter" // without end=, so only the stored capacity bounds it
	server := loadRedisDump(t, "format2")
	recordRedisIdentity(t, server)
	require.EqualValues(t, 4, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(server.Client), tag)))

	otherServer := loadRedisDump(t, "format2")
	require.EqualValues(t, 4+(99_999_999-3)/2048, keytest.NextKey(t, keytest.OpenClient(t, redisid.New(otherServer.Client), tag)))
}
