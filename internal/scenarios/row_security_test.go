package scenarios_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
)

var unscopedCounters = []counterKind{unscopedSegment, unscopedGapless}

func formatSetTenant(tenantID int64) string {
	return fmt.Sprintf("SET LOCAL app.tenant = %d", tenantID)
}

func (p process) createAsTenant(tenantID int64) int64 {
	p.Helper()
	return p.createOrderAfter(formatSetTenant(tenantID), tenantID)
}

func TestScopeIsScannedUnderItsTenantsPolicy(t *testing.T) {
	runOnPostgres(t, scopedCounters, func(a account) {
		a.execRecipe("row-level-security")
		a.insertRange("orders", "(1, %d)", 1, 5000)
		a.insertRange("orders", "(2, %d)", 1, 40)
		p := a.startAsAccount()
		p.requireReady(&Order{})
		require.Error(a, p.createAfter(formatSetTenant(3), &Order{TenantID: 1}), "the policy refuses another tenant's row")

		var creates sync.WaitGroup
		for tenantID, expected := range map[int64]int64{1: 5001, 2: 41, 3: 1} {
			creates.Go(func() {
				order := Order{TenantID: tenantID}
				assert.NoError(a, p.createAfter(formatSetTenant(tenantID), &order))
				assert.Equal(a, expected, order.SerialNo)
			})
		}
		creates.Wait()
		require.EqualValues(a, 42, p.createAsTenant(2))
		require.Zero(a, a.log.countMatches("WARN"))
	})
}

func TestPolicyThatIsAddedLaterIsNoticed(t *testing.T) {
	runOnPostgres(t, scopedCounters, func(a account) {
		a.execRecipe("row-level-security", "ENABLE", "DISABLE")
		a.insertRange("orders", "(2, %d)", 1, 40)
		p := a.startAsAccount()
		p.createAsTenant(1)
		a.execSQL("ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
		require.EqualValues(a, 41, p.createAsTenant(2))
	})
}

func TestUnscopedCounterRefusesHiddenRows(t *testing.T) {
	runOnPostgres(t, unscopedCounters, func(a account) {
		a.execRecipe("row-level-security")
		a.insertRange("orders", "(2, %d)", 1, 5000)
		p := a.startAsAccount()
		err := p.createAfter(formatSetTenant(1), &Order{TenantID: 1})
		require.ErrorIs(a, err, idgen.ErrMisconfigured)
		require.ErrorContains(a, err, "start=")

		a.execSQL("CREATE POLICY read_all ON orders FOR SELECT USING (true)")
		require.EqualValues(a, 5001, p.createAsTenant(1))
	})
}

func TestUnscopedCounterStartsOnAnEmptyTableWithAPolicy(t *testing.T) {
	runOnPostgres(t, unscopedCounters, func(a account) {
		a.execRecipe("row-level-security")
		first := a.startAsAccount()
		first.requireReady(&Order{})
		require.EqualValues(a, 1, first.createAsTenant(1))
		second := a.startAsAccount()
		second.requireReady(&Order{})
		a.requireContinuation(1, second.createAsTenant(2))
	})
}

func TestNewPeriodStartsOnATableWithHiddenRows(t *testing.T) {
	runOnPostgres(t, unscopedCounters, func(a account) {
		a.execRecipe("row-level-security", "orders", "documents", "serial_no bigint", "code text", "serial_no", "code")
		for i, expected := range []string{"20270503-0001", "20270504-0001"} {
			options := a.newOptions()
			options.handles[0] = a.login.Open(a.T, gorm.Config{NowFunc: func() time.Time { return firstDay.AddDate(0, 0, i) }})
			options.codeFormat = "<yyyyMMdd>-%04d"
			p := a.startProcess(options)
			p.requireReady(&Document{})
			document := Document{TenantID: 1}
			require.NoError(a, p.createAfter(formatSetTenant(1), &document))
			require.Equal(a, expected, document.Code)
		}
	})
}
