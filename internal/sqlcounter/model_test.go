package sqlcounter

import (
	"fmt"
	"hash/maphash"
	"math"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// The model runs the functions of plan.go against a simulated server, in every order of events. Any
// event can come between a client's read and its write, except a loaded dump: no statement can be
// conditional on the table's identity, so the design assumes that a dump takes longer than that.
const (
	modelUnit       = numbersPerMilli / 2 // clients reserve multiples of it
	modelStartClock = 2
	modelEndClock   = 3
)

var modelTables = [...]sqlstore.TableIdentity{
	sqlstore.ParseTableIdentity("0 1 /"), sqlstore.ParseTableIdentity("0 2 /"), sqlstore.ParseTableIdentity("0 3 /"),
}

type modelPhase int

const (
	phaseIdle modelPhase = iota
	phaseUpdate
	phaseMetadata
	phaseRelease
)

// modelRules says which conditions of a write the simulated server enforces, and whether it keeps every commit.
type modelRules struct{ hasFence, hasBound, isDurable bool }

type modelDisk struct {
	row      counterRow
	metadata metadataRow
}

type modelClient struct {
	phase            modelPhase
	snapshot, cached counterSnapshot
	plan             Plan
	highWaterMark    int64
	releaseTarget    int64
	isVersionStale   bool // in phaseRelease. A real version number would multiply the states.
}

type modelState struct {
	disk, backup             modelDisk
	instance, table, clock   int
	faultsLeft, exitsLeft    int
	clients                  [2]modelClient
	issuedUnits              uint64 // a bit for each modelUnit of numbers
	hasDuplicate, hasRelease bool
	isDurable, hasJump       bool // a durable server restarts on its own disk
}

func (s *modelState) readSnapshot() counterSnapshot {
	server := sqlstore.Server{InstanceID: strconv.Itoa(s.instance), NowMillis: clockEpochMillis + int64(s.clock)}
	return counterSnapshot{isDurable: s.isDurable, counterRow: s.disk.row, metadata: s.disk.metadata, generation: sqlstore.Generation{Server: server, Table: modelTables[s.table]}}
}

// buildRequest gives the clients different block sizes.
func (s *modelState) buildRequest(index int) counterRequest {
	client := &s.clients[index]
	request := counterRequest{
		Request:   strategies.Request{Count: int64(index+1) * modelUnit, Max: math.MaxInt64, Scan: &strategies.Scan{AfterLoss: true}},
		partition: partition.Whole, highWaterMark: client.highWaterMark, defaultStep: 1,
	}
	if client.cached.exists {
		request.previous = &client.cached
	}
	return request
}

// passesFence is rowIsUnchanged and SameServer.
func (s *modelState) passesFence(rules modelRules, snapshot counterSnapshot) bool {
	isSameServer := snapshot.generation.Server.InstanceID == strconv.Itoa(s.instance)
	return !rules.hasFence || isSameServer && snapshot.instanceID == s.disk.row.instanceID
}

func (s *modelState) raiseVersion() {
	for i := range s.clients {
		s.clients[i].isVersionStale = s.clients[i].phase == phaseRelease
	}
}

func (s *modelState) setIdle(index int) {
	s.clients[index] = modelClient{cached: s.clients[index].cached, highWaterMark: s.clients[index].highWaterMark}
}

func (s *modelState) planStep(t *testing.T, index int, snapshot counterSnapshot) {
	plan, err := PlanReservation(snapshot, s.buildRequest(index))
	require.NoError(t, err)
	client := &s.clients[index]
	s.hasJump = s.hasJump || plan.isJump && s.isDurable
	client.phase, client.snapshot, client.plan = phaseUpdate, snapshot, plan
	if plan.action != actionRecover {
		client.cached = snapshot
	}
	if plan.action == actionWait {
		s.setIdle(index)
	}
}

func (s *modelState) executeUpdate(rules modelRules, index int) {
	client := &s.clients[index]
	row := &s.disk.row
	update := client.plan.update
	if !s.passesFence(rules, client.snapshot) || row.value < update.minValue || rules.hasBound && row.value > update.maxValue {
		s.setIdle(index)
		return
	}
	row.value = max(row.value, update.floor) + update.count
	s.raiseVersion()
	if client.plan.action == actionRecover {
		row.instanceID = update.instanceID
		client.phase = phaseMetadata
		return
	}
	units := uint64(1)<<(row.value/modelUnit) - uint64(1)<<((row.value-update.count)/modelUnit)
	s.hasDuplicate = s.issuedUnits&units != 0
	s.issuedUnits |= units
	client.highWaterMark = row.value
	s.setIdle(index)
}

// visitClientSteps calls visit with the state after each step that a client can take.
func (s modelState) visitClientSteps(t *testing.T, rules modelRules, index int, visit func(modelState)) {
	next := s
	client := &next.clients[index]
	switch client.phase {
	case phaseIdle:
		next.planStep(t, index, next.readSnapshot())
	case phaseUpdate:
		next.executeUpdate(rules, index)
	case phaseMetadata:
		client.cached = client.snapshot.applyPlan(client.plan)
		if client.plan.recordsTable {
			next.disk.metadata.table = client.cached.metadata.table
		}
		next.planStep(t, index, client.cached)
	case phaseRelease:
		if next.passesFence(rules, client.snapshot) && next.disk.row.value == client.highWaterMark && !client.isVersionStale {
			next.disk.row.value = client.releaseTarget
			next.raiseVersion()
			next.hasRelease = true
		}
		*client = modelClient{}
	}
	visit(next)

	next = s
	if client.phase == phaseIdle && client.cached.exists && !modelTables[s.table].IsRecreatedSince(client.cached.generation.Table) {
		if plan, isUsable := planFromCache(next.buildRequest(index)); isUsable {
			client.phase, client.snapshot, client.plan = phaseUpdate, client.cached, plan
			visit(next)
		}
	}
	if s.exitsLeft == 0 {
		return
	}

	next = s // the process crashes, and a new one starts
	next.exitsLeft--
	*client = modelClient{}
	visit(next)

	next = s // it closes, and gives back the last unit of its block
	next.exitsLeft--
	if client.phase == phaseIdle && client.highWaterMark > 0 {
		end := client.highWaterMark
		client.snapshot = next.readSnapshot()
		if target, canRelease := planRelease(client.snapshot, client.cached, partition.Whole, end, end-modelUnit); canRelease {
			next.issuedUnits &^= 1 << (end/modelUnit - 1)
			client.phase, client.releaseTarget = phaseRelease, target
			visit(next)
		}
	}
}

// visitServerEvents calls visit with the state after each event that can happen to the server.
func (s modelState) visitServerEvents(visit func(modelState)) {
	if s.clock < modelEndClock {
		next := s
		next.clock++
		visit(next)
	}
	if s.faultsLeft == 0 {
		return
	}
	next := s
	if s.isDurable {
		next.faultsLeft--
		next.instance++
		visit(next)
		return
	}
	next.backup = s.disk
	visit(next)

	next = s // a restart or a failover to the backup, which is a clean restart if that was just taken
	next.faultsLeft--
	next.disk = s.backup
	next.instance++
	visit(next)

	if s.clients[0].phase == phaseIdle && s.clients[1].phase == phaseIdle {
		next.instance = s.instance // the backup is loaded as a dump
		next.table++
		visit(next)
	}
}

type modelResult struct {
	stateCount               int
	hasJump                  bool
	hasDuplicate, hasRelease bool
}

// searchStates visits every reachable state, or stops at the first duplicate.
func searchStates(t *testing.T, rules modelRules, faultCount, exitCount int) (result modelResult) {
	disk := modelDisk{
		row:      counterRow{exists: true, partition: partition.Whole.Record, instanceID: "0", margin: defaultMargin},
		metadata: metadataRow{exists: true, table: modelTables[0]},
	}
	seed := maphash.MakeSeed()
	isVisited := map[uint64]bool{}
	var stack []modelState
	visit := func(s modelState) {
		result.hasDuplicate = result.hasDuplicate || s.hasDuplicate
		result.hasRelease = result.hasRelease || s.hasRelease
		s.hasRelease = false
		result.hasJump = result.hasJump || s.hasJump
		if s.disk.row.value >= 64*modelUnit {
			require.False(t, rules.hasBound && rules.hasFence, "the counter has passed the clock bound")
			return // issuedUnits has no more bits
		}
		if s.faultsLeft == 0 {
			s.backup = modelDisk{}
		}
		if hash := maphash.Comparable(seed, s); !isVisited[hash] {
			isVisited[hash] = true
			stack = append(stack, s)
		}
	}
	visit(modelState{isDurable: rules.isDurable, disk: disk, backup: disk, clock: modelStartClock, faultsLeft: faultCount, exitsLeft: exitCount})
	for len(stack) > 0 && !result.hasDuplicate {
		s := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		s.visitServerEvents(visit)
		for index := range s.clients {
			s.visitClientSteps(t, rules, index, visit)
		}
	}
	result.stateCount = len(isVisited)
	return result
}

func TestModelHasADuplicateOnlyWithoutTheFenceOrTheBound(t *testing.T) {
	for _, rules := range []modelRules{{hasFence: true, hasBound: true}, {hasFence: true}, {hasBound: true}} {
		t.Run(fmt.Sprintf("%+v", rules), func(t *testing.T) {
			t.Parallel()
			// Two faults together with an exit would be ten times as many states.
			withExit := searchStates(t, rules, 1, 1)
			withTwoFaults := searchStates(t, rules, 2, 0)
			t.Logf("%d and %d states", withExit.stateCount, withTwoFaults.stateCount)
			isDuplicateExpected := !rules.hasFence || !rules.hasBound
			require.Equal(t, isDuplicateExpected, withExit.hasDuplicate)
			require.Equal(t, isDuplicateExpected, withTwoFaults.hasDuplicate)
			require.True(t, isDuplicateExpected || withExit.hasRelease, "no state gave keys back")
		})
	}
}

func TestModelOfADurableStoreHasNoJumpAndNoDuplicate(t *testing.T) {
	t.Parallel()
	result := searchStates(t, modelRules{hasFence: true, hasBound: true, isDurable: true}, 2, 0)
	t.Logf("%d states", result.stateCount)
	require.False(t, result.hasDuplicate)
	require.False(t, result.hasJump)
}
