package dialect

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMergeArgsChoosesOnlyValuesThatDiffer(t *testing.T) {
	args := MergeArgs("name", List{"a", "b"}, []Args{{"same": int64(1), "own": "x"}, {"same": int64(1), "own": "y"}})
	query, values := Postgres.Bind("{same}, {own}", args)
	require.Equal(t, "$1::bigint, CASE name WHEN $2 THEN $3 WHEN $4 THEN $5 END", query)
	require.Equal(t, []any{int64(1), "a", "x", "b", "y"}, values)
}
