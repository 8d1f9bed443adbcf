components:
  default:
    init_parameters:
      metadata_keys: {}
      reranker:
        budget:
          reduce_depth: false
        cross_encoder:
          keep: head
          model: cross-encoder/ms-marco-MiniLM-L6-v2
          precision: fp32
        deadline: 60.0
        fields:
        - title
        - text
        filters:
          predicates: {}
          require_tenant: false
          statuses:
          - active
          - published
        format: 1
        on_failure: first_stage
        policies: []
        schedule: sliding
        shortlist_fuse: false
        step: 10
        window: 20
      top_n: 2
    type: listwise.integrations.haystack.ListwiseRerank
  tuned:
    init_parameters:
      metadata_keys:
        source_id: file
      reranker:
        budget:
          reduce_depth: false
        cross_encoder:
          keep: head
          model: cross-encoder/ms-marco-MiniLM-L6-v2
          precision: int8
        deadline: 60.0
        depth: 20
        fields:
        - title
        - text
        filters:
          predicates: {}
          require_tenant: false
          statuses:
          - active
          - published
        format: 1
        on_failure: first_stage
        policies:
        - field: source_id
          kind: source_cap
          limit: 1
        schedule: sliding
        shortlist_fuse: false
        step: 10
        window: 20
      top_n: null
    type: listwise.integrations.haystack.ListwiseRerank
connection_type_validation: true
connections: []
max_runs_per_component: 100
metadata: {}
