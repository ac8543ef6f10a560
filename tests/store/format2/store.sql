PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1398033473;
PRAGMA user_version = 2;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE bash_calls (
        id INTEGER PRIMARY KEY,
        session_id INTEGER NOT NULL REFERENCES sessions,
        command TEXT NOT NULL,
        ok INTEGER NOT NULL,
        duration_ms REAL NOT NULL,
        shape TEXT,
        arguments TEXT
    );
INSERT INTO "bash_calls" VALUES(1,1,'mv stray.log stray.txt',1,3.85298000037437304854e+00,'fbcae7a2833e','["stray.log", "stray.txt"]');
INSERT INTO "bash_calls" VALUES(2,1,'wc -l app.txt',1,3.67918200026906561106e+00,'a2964fb4b062','["app.txt"]');
INSERT INTO "bash_calls" VALUES(3,1,'wc -l stray.txt',1,2.74458899912133347243e+00,'a2964fb4b062','["stray.txt"]');
INSERT INTO "bash_calls" VALUES(4,1,'wc -l app.txt',1,3.30298100016079843044e+00,'a2964fb4b062','["app.txt"]');
INSERT INTO "bash_calls" VALUES(5,1,'wc -l stray.txt',1,3.18049899942707270383e+00,'a2964fb4b062','["stray.txt"]');
INSERT INTO "bash_calls" VALUES(6,1,'wc -l app.txt',1,3.24305100002675317227e+00,'a2964fb4b062','["app.txt"]');
INSERT INTO "bash_calls" VALUES(7,1,'wc -l stray.txt',1,3.29721299931406974792e+00,'a2964fb4b062','["stray.txt"]');
CREATE TABLE bash_sessions (
        session_id INTEGER PRIMARY KEY REFERENCES sessions,
        first_call INTEGER NOT NULL,
        last_call INTEGER NOT NULL
    );
INSERT INTO "bash_sessions" VALUES(1,1,7);
CREATE TABLE content_totals (
        saved_bytes INTEGER NOT NULL,
        swept_bytes INTEGER NOT NULL,
        sweeps INTEGER NOT NULL
    );
INSERT INTO "content_totals" VALUES(132898,0,0);
CREATE TABLE contents (
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        data BLOB
    );
INSERT INTO "contents" VALUES(1,'c3f9c8c283a2b1f2f1896f27a01cbe3cddc0c9d93f752e4639035a0f5b36f6e8',8,X'6F6E650A74776F0A');
INSERT INTO "contents" VALUES(2,'7a1fa566b4c1ddcebb00f6f39fc1292b72bba70a6703ec755e76b954cd0d3e2d',132096,NULL);
INSERT INTO "contents" VALUES(3,'318d9a16533732a69cda7bb7b174ee392fdd15be3d72a114cd8f2d51f3eab510',6,X'2A2E6C6F670A');
INSERT INTO "contents" VALUES(4,'691fb8cfb488c2ae4d485722e3ab7c4013e6553406b97d8401a9c07fd871a1fc',8,X'6F6E650A320A330A');
INSERT INTO "contents" VALUES(5,'acc0b3b7bf50dc565d3e566d836b033cc97911e69f0d09c061f32ec438d6ea41',25,X'61206E616D652074686174206973206E6F74205554462D380A');
INSERT INTO "contents" VALUES(6,'80509adb883cb2f4aac2f5ec0461503ff7dad5a379ad05b97e04afd29f3b3a4a',8,X'6772C3B6C39F650A');
INSERT INTO "contents" VALUES(7,'490f2597a9bc70ad1db5de8e24ce5ff669c87ca9aad44bb2da674d1d5fd816b6',9,X'6D6F76656420696E0A');
INSERT INTO "contents" VALUES(8,'8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c',344,X'23212F7573722F62696E2F656E7620626173680A23205772697474656E206279205374656C6C61277320666F756E6472792E20416674657220616E20656469742C2072756E3A207374656C6C6120746F6F6C73202D2D61646F70742077630A0A636865636B5F7374656C6C615F696E7075742829207B0A202020205B5B2022243222203D7E202433205D5D207C7C207B206563686F20222431206D75737420626520243422203E26323B20657869742036343B207D0A7D0A636865636B5F7374656C6C615F696E70757420706174682022245354454C4C415F494E5055545F504154482220275E5B5E2D2B4021285D2720276120706174682074686174207374617274732077697468206E6F6E65206F66202D2B4021282028707574202E2F206265666F726520697429270A0A65786563203C2F6465762F6E756C6C0A7763202D6C2022245354454C4C415F494E5055545F50415448220A');
INSERT INTO "contents" VALUES(9,'ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4',384,X'6E616D65203D20227763220A6465736372697074696F6E203D202252756E20607763202D6C203C706174683E60220A0A5B696E7075745F736368656D615D0A74797065203D20226F626A656374220A7265717569726564203D205B2270617468225D0A6164646974696F6E616C50726F70657274696573203D2066616C73650A0A5B696E7075745F736368656D612E70726F706572746965732E706174685D0A74797065203D2022737472696E67220A6465736372697074696F6E203D20225468652066696C65206F7220666F6C646572220A7061747465726E203D20225E5B5E2D2B4021285D220A6578616D706C6573203D205B2273747261792E747874222C20226170702E747874225D0A0A5B666F756E6472795D0A6761705F6964203D2022613239363466623462303632220A7369676E6174757265203D20227763202D6C203C706174683E220A6F6363757272656E636573203D20360A7769746E6573735F696E707574203D207B70617468203D202273747261792E747874227D0A');
INSERT INTO "contents" VALUES(10,'4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865',2,X'310A');
INSERT INTO "contents" VALUES(11,'5d4391f62a35045ae3bfd5de07cf26b861037175e9a415957c521f26d3fd2401',6,X'756E646F6E65');
INSERT INTO "contents" VALUES(12,'53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3',2,X'320A');
CREATE TABLE conversation (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        run_id INTEGER NOT NULL REFERENCES runs,
        content TEXT NOT NULL
    );
INSERT INTO "conversation" VALUES(1,1,'{"format": 1, "preamble": "261ac443577793b3b9c2325ec469d0995aa85fa11035d95f17d19cff03675aa5", "tasks": ["count the lines"], "messages": [{"type": "prompt", "text": "count the lines"}, {"type": "reply", "text": "", "calls": [{"id": "call_1_1", "name": "read_file", "input": {"path": "caf\\xe9"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_1_1", "ok": true, "output": "1\ta name that is not UTF-8"}, {"type": "reply", "text": "", "calls": [{"id": "call_2_1", "name": "edit_file", "input": {"path": "app.txt", "old_string": "two", "new_string": "2\n3", "reason": "count"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_2_1", "ok": true, "output": "updated app.txt (+2 -1)"}, {"type": "reply", "text": "", "calls": [{"id": "call_3_1", "name": "delete_file", "input": {"path": "large.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_3_1", "ok": true, "output": "deleted large.txt (+0 -129)"}, {"type": "reply", "text": "", "calls": [{"id": "call_4_1", "name": "write_file", "input": {"path": "notes/new.txt", "content": "gr\u00f6\u00dfe\n"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_4_1", "ok": true, "output": "created notes/new.txt (+1 -0)"}, {"type": "reply", "text": "", "calls": [{"id": "call_5_1", "name": "bash", "input": {"command": "mv stray.log stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_5_1", "ok": true, "output": "[no output]"}, {"type": "reply", "text": "", "calls": [{"id": "call_6_1", "name": "bash", "input": {"command": "wc -l app.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_6_1", "ok": true, "output": "3 app.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_7_1", "name": "bash", "input": {"command": "wc -l stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_7_1", "ok": true, "output": "1 stray.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_8_1", "name": "bash", "input": {"command": "wc -l app.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_8_1", "ok": true, "output": "3 app.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_9_1", "name": "bash", "input": {"command": "wc -l stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_9_1", "ok": true, "output": "1 stray.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_10_1", "name": "bash", "input": {"command": "wc -l app.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_10_1", "ok": true, "output": "3 app.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_11_1", "name": "bash", "input": {"command": "wc -l stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_11_1", "ok": true, "output": "1 stray.txt\n\n\n[Stella: you are in a loop. You have repeated the same calls (bash, bash) three times and got the same output each time. Try something different, or stop and explain what blocks you. If the loop goes on, the run ends.]"}, {"type": "reply", "text": "Counted.", "calls": [], "native": [], "author": "", "stale": false}]}');
CREATE TABLE denials (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        call TEXT NOT NULL,
        address TEXT,
        program TEXT
    , name TEXT);
INSERT INTO "denials" VALUES(1,3,'connect','127.0.0.1:38041','bash',NULL);
INSERT INTO "denials" VALUES(2,3,'connect','127.0.0.53:53','bash','example.com');
CREATE TABLE drafts (
        gap_id TEXT PRIMARY KEY,
        tool TEXT,
        reason TEXT,
        after_call INTEGER NOT NULL
    ) WITHOUT ROWID;
INSERT INTO "drafts" VALUES('a2964fb4b062','wc',NULL,7);
CREATE TABLE files_touched (
            id INTEGER PRIMARY KEY,
            run_id INTEGER NOT NULL REFERENCES runs,
            path TEXT NOT NULL,
            crud TEXT NOT NULL,
            lines_added INTEGER NOT NULL,
            lines_removed INTEGER NOT NULL,
            events TEXT NOT NULL,
            UNIQUE (run_id, path)
        );
INSERT INTO "files_touched" VALUES(1,1,X'636166E9','R',0,0,'[{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}]');
INSERT INTO "files_touched" VALUES(2,1,'app.txt','U',2,1,'[{"event": "U", "reason": "count", "lines_added": 2, "lines_removed": 1}]');
INSERT INTO "files_touched" VALUES(3,1,'large.txt','D',0,129,'[{"event": "D", "reason": "file deleted (no reason given)", "lines_added": 0, "lines_removed": 129}]');
INSERT INTO "files_touched" VALUES(4,1,'notes/new.txt','C',1,0,'[{"event": "C", "reason": "file created (no reason given)", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "files_touched" VALUES(5,4,'scratch','C',1,0,'[{"event": "C", "reason": "file created (no reason given)", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "files_touched" VALUES(6,5,'scratch','D',0,1,'[{"event": "D", "reason": "undo run 4", "lines_added": 0, "lines_removed": 1}]');
INSERT INTO "files_touched" VALUES(7,7,'app.txt','R',0,0,'[{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}]');
CREATE TABLE invocations (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        tool TEXT NOT NULL,
        version INTEGER NOT NULL,
        script_digest TEXT NOT NULL,
        gap_id TEXT,
        started_at REAL NOT NULL,
        duration_ms REAL NOT NULL,
        ok INTEGER,
        exit_status INTEGER,
        timed_out INTEGER NOT NULL,
        output_bytes INTEGER NOT NULL,
        backend TEXT,
        cpu_ms REAL,
        peak_memory_bytes INTEGER,
        denials INTEGER NOT NULL
    );
INSERT INTO "invocations" VALUES(1,2,'wc',1,'8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','a2964fb4b062',1.79828858777845287325e+09,5.543,1,0,0,10,'namespaces',5.495,NULL,0);
CREATE TABLE outside_work (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        kind TEXT NOT NULL,
        UNIQUE (run_id, path, kind)
    );
INSERT INTO "outside_work" VALUES(1,'stray.txt','moved_in');
CREATE TABLE pending_restores (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        reason TEXT NOT NULL,
        steps TEXT NOT NULL
    );
INSERT INTO "pending_restores" VALUES(8,'undo run 6','[["a", 33188, "53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3", 33188, "4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865"], ["b", 33188, "53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3", 33188, "4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865"]]');
CREATE TABLE pending_touches (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        source TEXT NOT NULL,
        record_id INTEGER NOT NULL,
        event TEXT NOT NULL
    );
INSERT INTO "pending_touches" VALUES(1,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(2,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(3,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(4,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(5,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(6,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(7,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(8,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(9,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(10,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(11,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(12,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
INSERT INTO "pending_touches" VALUES(13,7,'file_tool',7,'{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}');
CREATE TABLE pending_writes (
        token TEXT PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        new_folders INTEGER NOT NULL,
        old_inode TEXT,
        effect TEXT
    ) WITHOUT ROWID;
INSERT INTO "pending_writes" VALUES('fca14ddf7f5f9618',7,'late.txt',0,NULL,'{"touch": ["C", "file created (no reason given)", 1, 0], "transitions": [["late.txt", null, null, 33188, "f152945b358aa26a9e72e25381deff94e254c547089bd690dccd218e9414d148"]]}');
CREATE TABLE pictured_folders (
        path TEXT PRIMARY KEY,
        fingerprint TEXT,
        outline TEXT NOT NULL,
        files BLOB NOT NULL
    );
INSERT INTO "pictured_folders" VALUES('.stella/tools/proposed',X'2828292C2034323934393637323936297B1F5721C80C6910F89C0D6B01BAA6BE','{"folders": {}, "unwatched": {}}',X'7B7D');
INSERT INTO "pictured_folders" VALUES('notes',X'2828292C203432393439363732393629BD04072B45F281CEB707170F6CA6DE27A48100000800000000000000CBB42F6B00000000B776581ACBB42F6B00000000D7FA5A1A5F60260000000000070000006E65772E747874','{"folders": {}, "unwatched": {}}',X'7B226E65772E747874223A5B5B33333138382C382C313739383238383538373434323030353137352C313739383238383538373434323137303037312C323531353033395D2C2238303530396164623838336362326634616163326635656330343631353033666637646164356133373961643035623937653034616664323966336233613461222C747275652C747275655D7D');
INSERT INTO "pictured_folders" VALUES('.stella/tools',X'2828292C2034323934393637323936297B1F5721C80C6910F89C0D6B01BAA6BEA48100005801000000000000CBB42F6B0000000074BC8E21CBB42F6B00000000E92A92216C602600000000000500000077632E7368ED410000000000000000000000000000000000000000000000000000000000000000000000000000000000000800000070726F706F736564A48100008001000000000000CBB42F6B0000000052F98D21CBB42F6B00000000E92A922165602600000000000700000077632E746F6D6C','{"folders": {"proposed": 16877}, "unwatched": {}}',X'7B2277632E7368223A5B5B33333138382C3334342C313739383238383538373536333030323438342C313739383238383538373536333232373336392C323531353035325D2C2238643037336437613939383065356166646338326332336537636265396261396531393434653535643464346430306434323837346234366237656533643063222C747275652C747275655D2C2277632E746F6D6C223A5B5B33333138382C3338342C313739383238383538373536323935323533302C313739383238383538373536333232373336392C323531353034355D2C2266663533653230366530383133373133373863353335356137316339343639643364396132396334343736363639626334633436623363313936666664356134222C747275652C747275655D7D');
INSERT INTO "pictured_folders" VALUES('',NULL,'{"folders": {".stella": 16877, "notes": 16877}, "unwatched": {}}',X'7B222E67697469676E6F7265223A5B5B33333138382C362C313739383238383538373237373333353832372C313739383238383538373237373333353832372C323531343937345D2C2233313864396131363533333733326136396364613762623762313734656533393266646431356265336437326131313463643866326435316633656162353130222C747275652C747275655D2C226170702E747874223A5B5B33333138382C382C313739383238383538373433383235373037302C313739383238383538373433383731393335392C323531353033375D2C2236393166623863666234383863326165346434383537323265336162376334303133653635353334303662393764383430316139633037666438373161316663222C747275652C747275655D2C2273747261792E747874223A5B5B33333138382C392C313739383238383538373237373534323233352C313739383238383538373434363930313133302C323531353032375D2C2234393066323539376139626337306164316462356465386532346365356666363639633837636139616164343462623264613637346431643566643831366236222C747275652C747275655D2C2261223A5B5B33333138382C322C313739383238383538383634393233393030322C313739383238383538383634393233393030322C323531353035315D2C2235336332333465356538343732623661633531633161653163616233666530366661643035336265623865626664383937376230313036353562666464336333222C747275652C66616C73655D2C2262223A5B5B33333138382C322C313739383238383538383634393233393030322C313739383238383538383634393233393030322C323531353034385D2C2235336332333465356538343732623661633531633161653163616233666530366661643035336265623865626664383937376230313036353562666464336333222C747275652C66616C73655D7D');
INSERT INTO "pictured_folders" VALUES('.stella',X'2828292C2034323934393637323936297B1F5721C80C6910F89C0D6B01BAA6BE8081000000A0020000000000CCB42F6B00000000D2D7C61ACCB42F6B00000000D2D7C61A59602600000000000800000073746F72652E6462808100000080000000000000CCB42F6B0000000063279025CCB42F6B000000006327902517602600000000000C00000073746F72652E64622D73686DA48100006200000000000000CBB42F6B00000000B4723719CBB42F6B00000000B472371958602600000000000A0000002E67697469676E6F7265C041000000000000000000000000000000000000000000000000000000000000000000000000000000000000070000007072697661746580810000B060000000000000CCB42F6B00000000DA907526CCB42F6B00000000DA90752604602600000000000C00000073746F72652E64622D77616CED4100000000000000000000000000000000000000000000000000000000000000000000000000000000000005000000746F6F6C73','{"folders": {"tools": 16877}, "unwatched": {}}',X'7B7D');
CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session_id INTEGER NOT NULL REFERENCES sessions,
        kind TEXT NOT NULL,
        task TEXT NOT NULL,
        model TEXT,
        status TEXT NOT NULL DEFAULT 'running',
        reason TEXT,
        cost_usd REAL,
        started_at REAL NOT NULL,
        ended_at REAL
    );
INSERT INTO "runs" VALUES(1,1,'run','count the lines','script/../model.jsonl','completed',NULL,0.0,1.79828858742875099183e+09,1.79828858756524252891e+09);
INSERT INTO "runs" VALUES(2,2,'call','wc app.txt',NULL,'completed',NULL,0.0,1.79828858775067782407e+09,1.7982885877942516804e+09);
INSERT INTO "runs" VALUES(3,3,'exec','bash -c ''for to in 127.0.0.1/38041 example.com/80; do (: > /dev/tcp/$to); done; echo 1 | tee a > b''',NULL,'completed',NULL,0.0,1.79828858798476243024e+09,1.79828858807927560803e+09);
INSERT INTO "runs" VALUES(4,4,'call','write_file scratch',NULL,'completed',NULL,0.0,1.79828858823662948609e+09,1.79828858826677060126e+09);
INSERT INTO "runs" VALUES(5,5,'undo','undo run 4',NULL,'completed',NULL,0.0,1.79828858844811439511e+09,1798288588.45406);
INSERT INTO "runs" VALUES(6,6,'exec','sh -c ''echo 2 | tee a > b''',NULL,'completed',NULL,0.0,1.79828858863125586511e+09,1.79828858866055226331e+09);
INSERT INTO "runs" VALUES(7,7,'call','read_file app.txt',NULL,'running',NULL,NULL,1.79828858878145551687e+09,NULL);
INSERT INTO "runs" VALUES(8,8,'undo','undo run 6',NULL,'running',NULL,NULL,1.79828858883447122575e+09,NULL);
CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        started_at REAL NOT NULL
    );
INSERT INTO "sessions" VALUES(1,1.79828858742870688431e+09);
INSERT INTO "sessions" VALUES(2,1.79828858775062251085e+09);
INSERT INTO "sessions" VALUES(3,1.79828858798461270335e+09);
INSERT INTO "sessions" VALUES(4,1.79828858823655700687e+09);
INSERT INTO "sessions" VALUES(5,1.79828858844804215428e+09);
INSERT INTO "sessions" VALUES(6,1.79828858863119411468e+09);
INSERT INTO "sessions" VALUES(7,1.79828858878139829632e+09);
INSERT INTO "sessions" VALUES(8,1798288588.83441);
CREATE TABLE shell_changes (
            id INTEGER PRIMARY KEY,
            run_id INTEGER NOT NULL REFERENCES runs,
            path TEXT NOT NULL,
            crud TEXT NOT NULL,
            lines_added INTEGER NOT NULL,
            lines_removed INTEGER NOT NULL,
            events TEXT NOT NULL,
            UNIQUE (run_id, path)
        );
INSERT INTO "shell_changes" VALUES(1,1,'stray.txt','C',1,0,'[{"event": "C", "reason": "mv stray.log stray.txt", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "shell_changes" VALUES(2,3,'a','C',1,0,'[{"event": "C", "reason": "bash -c ''for to in 127.0.0.1/38041 example.com/80; do (: > /dev/tcp/$to); done; echo 1 | tee a > b''", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "shell_changes" VALUES(3,3,'b','C',1,0,'[{"event": "C", "reason": "bash -c ''for to in 127.0.0.1/38041 example.com/80; do (: > /dev/tcp/$to); done; echo 1 | tee a > b''", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "shell_changes" VALUES(4,6,'a','U',1,1,'[{"event": "U", "reason": "sh -c ''echo 2 | tee a > b''", "lines_added": 1, "lines_removed": 1}]');
INSERT INTO "shell_changes" VALUES(5,6,'b','U',1,1,'[{"event": "U", "reason": "sh -c ''echo 2 | tee a > b''", "lines_added": 1, "lines_removed": 1}]');
CREATE TABLE tool_states (
        tool TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        switch TEXT NOT NULL,
        needs_isolation INTEGER NOT NULL,
        tripped TEXT,
        tripped_after_call INTEGER,
        is_placed INTEGER NOT NULL
    ) WITHOUT ROWID;
INSERT INTO "tool_states" VALUES('wc',1,'on',1,NULL,NULL,1);
CREATE TABLE tool_versions (
        id INTEGER PRIMARY KEY,
        tool TEXT NOT NULL,
        version INTEGER NOT NULL,
        source INTEGER,
        manifest_digest TEXT NOT NULL,
        script_digest TEXT NOT NULL,
        gap_id TEXT,
        signature TEXT,
        witness_id INTEGER NOT NULL REFERENCES witnesses,
        created_at REAL NOT NULL,
        manifest BLOB NOT NULL,
        script BLOB NOT NULL,
        UNIQUE (tool, version)
    );
INSERT INTO "tool_versions" VALUES(1,'wc',1,NULL,'ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','a2964fb4b062','wc -l <path>',3,1.79828858756270384793e+09,X'6E616D65203D20227763220A6465736372697074696F6E203D202252756E20607763202D6C203C706174683E60220A0A5B696E7075745F736368656D615D0A74797065203D20226F626A656374220A7265717569726564203D205B2270617468225D0A6164646974696F6E616C50726F70657274696573203D2066616C73650A0A5B696E7075745F736368656D612E70726F706572746965732E706174685D0A74797065203D2022737472696E67220A6465736372697074696F6E203D20225468652066696C65206F7220666F6C646572220A7061747465726E203D20225E5B5E2D2B4021285D220A6578616D706C6573203D205B2273747261792E747874222C20226170702E747874225D0A0A5B666F756E6472795D0A6761705F6964203D2022613239363466623462303632220A7369676E6174757265203D20227763202D6C203C706174683E220A6F6363757272656E636573203D20360A7769746E6573735F696E707574203D207B70617468203D202273747261792E747874227D0A',X'23212F7573722F62696E2F656E7620626173680A23205772697474656E206279205374656C6C61277320666F756E6472792E20416674657220616E20656469742C2072756E3A207374656C6C6120746F6F6C73202D2D61646F70742077630A0A636865636B5F7374656C6C615F696E7075742829207B0A202020205B5B2022243222203D7E202433205D5D207C7C207B206563686F20222431206D75737420626520243422203E26323B20657869742036343B207D0A7D0A636865636B5F7374656C6C615F696E70757420706174682022245354454C4C415F494E5055545F504154482220275E5B5E2D2B4021285D2720276120706174682074686174207374617274732077697468206E6F6E65206F66202D2B4021282028707574202E2F206265666F726520697429270A0A65786563203C2F6465762F6E756C6C0A7763202D6C2022245354454C4C415F494E5055545F50415448220A');
CREATE TABLE transitions (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        old_mode INTEGER,
        old_digest TEXT,
        new_mode INTEGER,
        new_digest TEXT,
        UNIQUE (run_id, path)
    );
INSERT INTO "transitions" VALUES(1,1,'app.txt',33188,'c3f9c8c283a2b1f2f1896f27a01cbe3cddc0c9d93f752e4639035a0f5b36f6e8',33188,'691fb8cfb488c2ae4d485722e3ab7c4013e6553406b97d8401a9c07fd871a1fc');
INSERT INTO "transitions" VALUES(2,1,'large.txt',33188,'7a1fa566b4c1ddcebb00f6f39fc1292b72bba70a6703ec755e76b954cd0d3e2d',NULL,NULL);
INSERT INTO "transitions" VALUES(3,1,'notes',NULL,NULL,16877,NULL);
INSERT INTO "transitions" VALUES(4,1,'notes/new.txt',NULL,NULL,33188,'80509adb883cb2f4aac2f5ec0461503ff7dad5a379ad05b97e04afd29f3b3a4a');
INSERT INTO "transitions" VALUES(5,1,'stray.txt',NULL,NULL,33188,'490f2597a9bc70ad1db5de8e24ce5ff669c87ca9aad44bb2da674d1d5fd816b6');
INSERT INTO "transitions" VALUES(6,3,'a',NULL,NULL,33188,'4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865');
INSERT INTO "transitions" VALUES(7,3,'b',NULL,NULL,33188,'4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865');
INSERT INTO "transitions" VALUES(8,4,'scratch',NULL,NULL,33188,'5d4391f62a35045ae3bfd5de07cf26b861037175e9a415957c521f26d3fd2401');
INSERT INTO "transitions" VALUES(9,5,'scratch',33188,'5d4391f62a35045ae3bfd5de07cf26b861037175e9a415957c521f26d3fd2401',NULL,NULL);
INSERT INTO "transitions" VALUES(10,6,'a',33188,'4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865',33188,'53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3');
INSERT INTO "transitions" VALUES(11,6,'b',33188,'4355a46b19d348dc2f57c046f8ef63d4538ebb936000f3c9ee954a27460dd865',33188,'53c234e5e8472b6ac51c1ae1cab3fe06fad053beb8ebfd8977b010655bfdd3c3');
CREATE TABLE undos (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        undone_run_id INTEGER NOT NULL REFERENCES runs,
        is_in_force INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "undos" VALUES(5,4,1);
INSERT INTO "undos" VALUES(8,6,0);
CREATE TABLE witnesses (
        id INTEGER PRIMARY KEY,
        tool TEXT NOT NULL,
        manifest_digest TEXT NOT NULL,
        script_digest TEXT NOT NULL,
        result TEXT NOT NULL,
        reason TEXT,
        input TEXT NOT NULL,
        output TEXT NOT NULL,
        view TEXT,
        backend TEXT,
        guarantees TEXT NOT NULL,
        witnessed_at REAL NOT NULL
    );
INSERT INTO "witnesses" VALUES(1,'wc','ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','not run','its witness was interrupted','{}','',NULL,NULL,'[]',1.79828858751828980439e+09);
INSERT INTO "witnesses" VALUES(2,'wc','ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','passed',NULL,'{"path": "stray.txt"}','1 stray.txt
','overlay','namespaces','["network", "host-sockets", "writes", "control-files", "process-tree", "private-loopback"]',1.79828858751914954184e+09);
INSERT INTO "witnesses" VALUES(3,'wc','ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','passed',NULL,'{"path": "stray.txt"}','1 stray.txt
','overlay','namespaces','["network", "host-sockets", "writes", "control-files", "process-tree", "private-loopback"]',1.79828858751914954184e+09);
CREATE INDEX unfinished_runs ON runs (id) WHERE status = 'running';
CREATE INDEX denials_by_run ON denials (run_id);
CREATE INDEX undos_by_undone_run ON undos (undone_run_id);
CREATE TRIGGER content_saved AFTER INSERT ON contents BEGIN
        UPDATE content_totals SET saved_bytes = saved_bytes + new.size;
    END;
CREATE TRIGGER content_removed AFTER DELETE ON contents BEGIN
        UPDATE content_totals SET saved_bytes = saved_bytes - old.size;
    END;
CREATE INDEX calls_by_shape ON bash_calls (shape, id, session_id, ok, arguments);
CREATE INDEX recent_bash_sessions ON bash_sessions (last_call);
CREATE TRIGGER note_bash_session AFTER INSERT ON bash_calls BEGIN
        INSERT INTO bash_sessions VALUES (new.session_id, new.id, new.id)
            ON CONFLICT (session_id) DO UPDATE SET last_call = new.id;
    END;
CREATE INDEX witnesses_by_tool ON witnesses (tool, id);
CREATE TRIGGER no_version_update BEFORE UPDATE ON tool_versions BEGIN SELECT RAISE(ABORT, 'the history of tools is append-only'); END;
CREATE TRIGGER no_version_delete BEFORE DELETE ON tool_versions BEGIN SELECT RAISE(ABORT, 'the history of tools is append-only'); END;
CREATE TRIGGER no_version_replace BEFORE INSERT ON tool_versions WHEN EXISTS (
        SELECT 1 FROM tool_versions
            WHERE id = new.id OR (tool = new.tool AND version >= new.version)
    ) BEGIN SELECT RAISE(ABORT, 'the history of tools is append-only'); END;
CREATE INDEX invocations_by_tool ON invocations (tool, version);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',8);
INSERT INTO "sqlite_sequence" VALUES('runs',8);
COMMIT;
