package partition

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

func TestParseAcceptsOnlyItsFingerprint(t *testing.T) {
	for record, isExpected := range map[string]bool{"2/3 a": true, "2/3 a?": true, "2/3": false, "2/3 b": false, "2/0 a": false, "": false} {
		parsed, isValid := Parse(record, " a")
		require.Equal(t, isExpected, isValid, record)
		require.Equal(t, isExpected, parsed == New(2, 3, " a"), record)
	}
}

func TestCounterLimitPassesNoKeyAboveTheMaximum(t *testing.T) {
	for offset := int64(1); offset <= 3; offset++ {
		p := New(offset, 3, "")
		for maxKey := int64(3); maxKey < 12; maxKey++ {
			keys := p.selectKeys(strategies.Block{First: 1, Count: p.CounterLimit(maxKey)})
			require.LessOrEqual(t, keys.Last(), maxKey)
			require.Greater(t, keys.Last()+p.Stride, maxKey)
			require.Equal(t, keys.Count, p.CountRemaining(0, maxKey))
		}
		require.Positive(t, p.CounterLimit(math.MaxInt64))
	}
}

func TestShardsMustBeCoprimeToTheStride(t *testing.T) {
	require.NoError(t, CheckShards(3, 4))
	require.NoError(t, CheckShards(3, 0))
	require.ErrorContains(t, CheckShards(2, 6), "set Stride: 5")
	require.EqualValues(t, 12, LeastCommonMultiple(4, 6))
	require.EqualValues(t, math.MaxInt64, LeastCommonMultiple(math.MaxInt64, 2))
}
