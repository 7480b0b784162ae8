package apicall

// MetadataOnly is the Accept header that asks the server to leave the spec and status out of its reply.
const MetadataOnly = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
	"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
