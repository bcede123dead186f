package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
)

// process starts a program that has all the SQL strategies on db and uses one sequence.
func process(t *testing.T, db *gorm.DB, tag string) (*idgen.Plugin, *idgen.Sequence) {
	t.Helper()
	p := idgen.New(sqlStrategies(db)...)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	seq, err := p.Sequence(tag)
	require.NoError(t, err)
	return p, seq
}

// run is a process that takes n keys one by one and closes.
func run(t *testing.T, db *gorm.DB, tag string, n int) (keys []int64) {
	t.Helper()
	p, seq := process(t, db, tag)
	for range n {
		keys = append(keys, next(t, seq))
	}
	require.NoError(t, p.Close())
	return keys
}

// idle waits long enough that a process looks at its table again before it reserves.
func idle() { time.Sleep(100 * time.Millisecond) }

// pretendRestart makes the counters look as if another run of the server had written them.
func pretendRestart(t *testing.T, db *gorm.DB) {
	t.Helper()
	exec(t, db, "UPDATE idgen_segments SET incarnation = 'an earlier run' WHERE biz_type NOT LIKE 'table=%'")
}

// requireRefused checks that Ready and a reservation both fail for good, and name the cause.
func requireRefused(t *testing.T, db *gorm.DB, tag, cause string) {
	t.Helper()
	probed, _ := process(t, db, tag)
	_, seq := process(t, db, tag)
	_, nextErr := seq.Next(t.Context())
	for call, err := range map[string]error{"Ready": probed.Ready(t.Context()), "Next": nextErr} {
		require.ErrorIs(t, err, idgen.ErrMisconfigured, "%s of %s", call, tag)
		require.ErrorIs(t, err, idgen.ErrUnavailable, "%s of %s", call, tag)
		require.ErrorContains(t, err, cause, "%s of %s", call, tag)
	}
}
