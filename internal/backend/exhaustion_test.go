package backend

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/strategies"
)

func TestCheckRemainingNeedsAtLeastOneKey(t *testing.T) {
	require.NoError(t, CheckRemaining(strategies.Request{Needed: 2}, 2))
	require.Equal(t, ExhaustedError{RemainingCount: 1, MaxKey: 9}, CheckRemaining(strategies.Request{Needed: 2, Max: 9}, 1))
	require.ErrorIs(t, CheckRemaining(strategies.Request{}, 0), strategies.ErrExhausted)
}
