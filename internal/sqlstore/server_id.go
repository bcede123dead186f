package sqlstore

// IsOtherServer reports whether recordedID surely names another server, and not an earlier start of s.
// It is false on PostgreSQL, whose instance ids name no server, and whose standbys share its TableIdentity.
func (s Server) IsOtherServer(recordedID string) bool {
	id, _, isValid := parseInstanceID(recordedID)
	ownID, _, isMySQL := parseInstanceID(s.InstanceID)
	return isValid && isMySQL && id != ownID
}
