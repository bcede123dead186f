package gormbackend_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/scopealias"
	"github.com/gorm-idgen/idgen/strategies"
)

func TestGetReturnsAnEmptyBackendForAUsersSource(t *testing.T) {
	source := strategies.Source{}
	gormbackend.Attach(source).Aliases = new(scopealias.Memory)
	require.Equal(t, &gormbackend.Backend{}, gormbackend.Get(source))
}

func TestOnlyAttachModifiesTheSource(t *testing.T) {
	source, aliases := strategies.Source{Backend: &backend.Backend{}}, new(scopealias.Memory)
	gormbackend.Get(source).Aliases = aliases
	require.Nil(t, gormbackend.Get(source).Aliases)

	gormbackend.Attach(source).Aliases = aliases
	require.Same(t, aliases, gormbackend.Get(source).Aliases)
	require.Same(t, gormbackend.Get(source), gormbackend.Attach(source))
}
