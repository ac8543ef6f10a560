PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1398033473;
PRAGMA user_version = 2;
PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE baseline_changes (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        UNIQUE (run_id, path)
    );
INSERT INTO "baseline_changes" VALUES(7,'box/kept.log');
CREATE TABLE baseline_folders (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        fingerprint TEXT,
        outline TEXT,
        files BLOB,
        UNIQUE (run_id, path)
    );
INSERT INTO "baseline_folders" VALUES(7,'',X'2828292C203432393439363732393629C4B828DFC52BCFCEB707170F6D1B1032A481000002000000000000007E3F346B000000002F93102F7E3F346B000000002F93102FFD202500000000000100000062A481000009000000000000007D3F346B00000000D9D155137D3F346B00000000629BB6212B202500000000000900000073747261792E747874ED41000000000000000000000000000000000000000000000000000000000000000000001F20250000000000050000006E6F746573ED41000000000000000000000000000000000000000000000000000000000000000000005C20250000000000070000002E7374656C6C61A481000006000000000000007D3F346B00000000A6DE4E137D3F346B00000000A6DE4E131D202500000000000A0000002E67697469676E6F7265A481000002000000000000007E3F346B000000002F93102F7E3F346B000000002F93102F04212500000000000100000061A481000008000000000000007D3F346B00000000BF952C207D3F346B000000000BA13E207A20250000000000070000006170702E747874ED4100000000000000000000000000000000000000000000000000000000000000000000352025000000000003000000626F78','{"folders": {".stella": 16877, "notes": 16877, "box": 16877}, "unwatched": {}, "inodes": {".stella": 2433116, "notes": 2433055, "box": 2433077}, "is_unreadable": false}',X'7B222E67697469676E6F7265223A5B5B33333138382C362C313739383538363233373332333933353931302C313739383538363233373332333933353931302C323433333035335D2C2262316663353866323839383733393438393638316266363038376634313166396265643864656162396330353037313362636663326134303932323332386634222C747275652C747275655D2C226170702E747874223A5B5B33333138382C382C313739383538363233373533393739323833312C313739383538363233373534303937353337312C323433333134365D2C2263656366343036666231633265623439663535303230326233356636626631626131323132633530343638303834333362343364633636383234306335303061222C747275652C747275655D2C2273747261792E747874223A5B5B33333138382C392C313739383538363233373332343339313338352C313739383538363233373536353631353435382C323433333036375D2C2263393266653731643266653632316633626631353766373038376334613366343662323063366537373732613636383664666666303730363962616536633938222C747275652C747275655D2C2261223A5B5B33333138382C322C313739383538363233383738393631353430372C313739383538363233383738393631353430372C323433333238345D2C2262396131613331383364643335306630653839366430663462353963383765376264613862316564336131616637366166633836633163623866376362626465222C747275652C747275655D2C2262223A5B5B33333138382C322C313739383538363233383738393631353430372C313739383538363233383738393631353430372C323433333237375D2C2262396131613331383364643335306630653839366430663462353963383765376264613862316564336131616637366166633836633163623866376362626465222C747275652C747275655D7D');
INSERT INTO "baseline_folders" VALUES(7,'.stella/tools',X'2828292C2034323934393637323936293ABFB31A0B9FC9DEDE89D9F278BB3121A481000058010000000000007D3F346B00000000F771CE2B7D3F346B0000000065B8D12BE7202500000000000500000077632E7368ED4100000000000000000000000000000000000000000000000000000000000000000000C2202500000000000800000070726F706F736564A481000080010000000000007D3F346B000000007488CD2B7D3F346B0000000065B8D12BA8202500000000000700000077632E746F6D6C','{"folders": {"proposed": 16877}, "unwatched": {}, "inodes": {"proposed": 2433218}, "is_unreadable": false}',X'7B2277632E7368223A5B5B33333138382C3334342C313739383538363233373733343934393837392C313739383538363233373733353136343531372C323433333235355D2C2237396335376330326161613636343464396662313962656561323365353135333537333062343939663562653833303964616635393565623362623134323461222C747275652C747275655D2C2277632E746F6D6C223A5B5B33333138382C3338342C313739383538363233373733343839303130302C313739383538363233373733353136343531372C323433333139325D2C2262323230633135393837323738313264363764376162313635393664646434383837313239326338323830626133613937346261343537316236393366613438222C747275652C747275655D7D');
INSERT INTO "baseline_folders" VALUES(7,'box',X'2828292C203432393439363732393629C4B828DFC52BCFCEB707170F6D1B1032A481000016000000000000007D3F346B000000004D3357137D3F346B000000004D3357133B20250000000000080000006B6570742E6C6F67','{"folders": {}, "unwatched": {"kept.log": false}, "inodes": {}, "is_unreadable": false}',X'7B7D');
INSERT INTO "baseline_folders" VALUES(7,'notes',X'2828292C203432393439363732393629C4B828DFC52BCFCEB707170F6D1B1032A481000008000000000000007D3F346B000000004BA2F2207D3F346B00000000C6F6F7202020250000000000070000006E65772E747874','{"folders": {}, "unwatched": {}, "inodes": {}, "is_unreadable": false}',X'7B226E65772E747874223A5B5B33333138382C382C313739383538363233373535323737323137312C313739383538363233373535333132313437382C323433333035365D2C2232313363633835663265373134316337663734663339653762303638326432613861333061356464373031313936376232663839663735323736626364313138222C747275652C747275655D7D');
INSERT INTO "baseline_folders" VALUES(7,'.stella',X'2828292C2034323934393637323936293ABFB31A0B9FC9DEDE89D9F278BB31218081000000000400000000007E3F346B00000000435A9D2F7E3F346B00000000435A9D2F6D202500000000000800000073746F72652E64628081000000800000000000007E3F346B0000000013CC53357E3F346B0000000013CC533574202500000000000C00000073746F72652E64622D73686DA481000062000000000000007D3F346B000000008184B21E7D3F346B000000008184B21E6B202500000000000A0000002E67697469676E6F7265C04100000000000000000000000000000000000000000000000000000000000000000000652025000000000007000000707269766174658081000008F60300000000007E3F346B0000000029C52B377E3F346B0000000029C52B3759202500000000000C00000073746F72652E64622D77616CED4100000000000000000000000000000000000000000000000000000000000000000000B52025000000000005000000746F6F6C73','{"folders": {"tools": 16877}, "unwatched": {}, "inodes": {"tools": 2433205}, "is_unreadable": false}',X'7B7D');
INSERT INTO "baseline_folders" VALUES(7,'.stella/tools/proposed',X'2828292C2034323934393637323936293ABFB31A0B9FC9DEDE89D9F278BB3121','{"folders": {}, "unwatched": {}, "inodes": {}, "is_unreadable": false}',X'7B7D');
CREATE TABLE baselines (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        tick INTEGER NOT NULL,
        settings TEXT NOT NULL
    );
INSERT INTO "baselines" VALUES(7,17,'{"watch": [], "cap": 4294967296, "used": ["app.txt"], "saved_ns": 1798586238938796232, "run_started_ns": 1798586238933679088, "heads": {}}');
CREATE TABLE bash_calls (
        id INTEGER PRIMARY KEY,
        session_id INTEGER NOT NULL REFERENCES sessions,
        command TEXT NOT NULL,
        ok INTEGER NOT NULL,
        duration_ms REAL NOT NULL,
        shape TEXT,
        arguments TEXT
    );
INSERT INTO "bash_calls" VALUES(1,1,'mv *.log stray.txt',1,4.51477700062241638079e+00,'a4cc5c9f62a2','["stray.txt"]');
INSERT INTO "bash_calls" VALUES(2,1,'mv box crate; mkfifo pipe; truncate -s 65G huge',1,6.95089700002427,'aab5e4f7811a','["huge"]');
INSERT INTO "bash_calls" VALUES(3,1,'mv crate box; rm pipe huge',1,4.344400000263703987e+00,'0d6d7d09508f','["crate", "box", "pipe", "huge"]');
INSERT INTO "bash_calls" VALUES(4,1,'wc -l app.txt',1,2.38937599988275906071e+00,'a2964fb4b062','["app.txt"]');
INSERT INTO "bash_calls" VALUES(5,1,'wc -l stray.txt',1,2.24106699988624313846e+00,'a2964fb4b062','["stray.txt"]');
INSERT INTO "bash_calls" VALUES(6,1,'wc -l app.txt',1,2.22918000054050935432e+00,'a2964fb4b062','["app.txt"]');
INSERT INTO "bash_calls" VALUES(7,1,'wc -l stray.txt',1,2.20508299935318063944e+00,'a2964fb4b062','["stray.txt"]');
INSERT INTO "bash_calls" VALUES(8,1,'wc -l app.txt',1,2.32855600006587337702e+00,'a2964fb4b062','["app.txt"]');
INSERT INTO "bash_calls" VALUES(9,1,'wc -l stray.txt',1,2.24118699952668976038e+00,'a2964fb4b062','["stray.txt"]');
INSERT INTO "bash_calls" VALUES(10,7,'true',1,2.18730699998559430241e+00,NULL,NULL);
CREATE TABLE bash_sessions (
        session_id INTEGER PRIMARY KEY REFERENCES sessions,
        first_call INTEGER NOT NULL,
        last_call INTEGER NOT NULL
    );
INSERT INTO "bash_sessions" VALUES(1,1,9);
INSERT INTO "bash_sessions" VALUES(7,10,10);
CREATE TABLE blobs (
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        chunks TEXT NOT NULL
    );
INSERT INTO "blobs" VALUES(1,'a6725e993a40496e47bf622a862ec29f7c7a37c1a802845bae188fec648d1fdc',263168,'[[2, 2]]');
CREATE TABLE caveats (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        text TEXT NOT NULL,
        UNIQUE (run_id, text)
    );
INSERT INTO "caveats" VALUES(1,1,'changes to pipe are not in the ledger: it is a FIFO, socket or device');
CREATE TABLE chunks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        lines INTEGER,
        pack TEXT,
        start INTEGER NOT NULL,
        stored_size INTEGER NOT NULL
    );
INSERT INTO "chunks" VALUES(1,'04d2649eb72531af4fa85b201f6610814cb48e8ffb171b64bea1be6051ee8ba5',8,2,'2644ad2517173fb1ffc4fd9bdba7d367',0,8);
INSERT INTO "chunks" VALUES(2,'a5b06941fd006534899d9ef697a3288f428749ea8435606307fcca46b947f976',262144,NULL,'2644ad2517173fb1ffc4fd9bdba7d367',8,262144);
INSERT INTO "chunks" VALUES(3,'c09f5a686cf1c00ac0e62e7ef848aca406a3c240b924aff748c4626e015f713b',1024,NULL,'2644ad2517173fb1ffc4fd9bdba7d367',262152,1024);
INSERT INTO "chunks" VALUES(4,'b1fc58f2898739489681bf6087f411f9bed8deab9c050713bcfc2a40922328f4',6,1,'2644ad2517173fb1ffc4fd9bdba7d367',263176,6);
INSERT INTO "chunks" VALUES(5,'cecf406fb1c2eb49f550202b35f6bf1ba1212c5046808433b43dc668240c500a',8,3,'2644ad2517173fb1ffc4fd9bdba7d367',263182,8);
INSERT INTO "chunks" VALUES(6,'9df69bab6be9173e6eb53d601b48b2ccd40f2bd56bb99a5ff535db367a79dd93',25,1,'2644ad2517173fb1ffc4fd9bdba7d367',263190,25);
INSERT INTO "chunks" VALUES(7,'213cc85f2e7141c7f74f39e7b0682d2a8a30a5dd7011967b2f89f75276bcd118',8,1,'2644ad2517173fb1ffc4fd9bdba7d367',263215,8);
INSERT INTO "chunks" VALUES(8,'c92fe71d2fe621f3bf157f7087c4a3f46b20c6e7772a6686dfff07069bae6c98',9,1,'2644ad2517173fb1ffc4fd9bdba7d367',263223,9);
INSERT INTO "chunks" VALUES(9,'79c57c02aaa6644d9fb19beea23e51535730b499f5be8309daf595eb3bb1424a',344,10,'2644ad2517173fb1ffc4fd9bdba7d367',263232,344);
INSERT INTO "chunks" VALUES(10,'b220c1598727812d67d7ab16596ddd48871292c8280ba3a974ba4571b693fa48',384,19,'2644ad2517173fb1ffc4fd9bdba7d367',263576,384);
INSERT INTO "chunks" VALUES(11,'50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9',2,1,'2644ad2517173fb1ffc4fd9bdba7d367',263960,2);
INSERT INTO "chunks" VALUES(12,'3a9c09c93e6a8803358774b58a716df5670e8f62a44709a7d06b47a469ffd675',6,1,'2644ad2517173fb1ffc4fd9bdba7d367',263962,6);
INSERT INTO "chunks" VALUES(13,'b9a1a3183dd350f0e896d0f4b59c87e7bda8b1ed3a1af76afc86c1cb8f7cbbde',2,1,'2644ad2517173fb1ffc4fd9bdba7d367',263968,2);
INSERT INTO "chunks" VALUES(14,'d3bedc80f0bb1d4d372c7b574933ff6f753fb19bdb62fddfc44045c87992113d',22,1,'2644ad2517173fb1ffc4fd9bdba7d367',263970,22);
CREATE TABLE clock (tick INTEGER NOT NULL, index_tick INTEGER NOT NULL);
INSERT INTO "clock" VALUES(19,19);
CREATE TABLE collections (
        count INTEGER NOT NULL,
        kept_bytes INTEGER NOT NULL,
        history_bytes INTEGER NOT NULL,
        has_damage INTEGER NOT NULL
    );
INSERT INTO "collections" VALUES(0,0,0,0);
CREATE TABLE conversation (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        run_id INTEGER NOT NULL REFERENCES runs,
        content TEXT NOT NULL
    );
INSERT INTO "conversation" VALUES(1,1,'{"format": 1, "preamble": "e56f8de11b83687227d21084c7b80878cee6dab1204ae2f25ce21def5d0979da", "tasks": ["count the lines"], "messages": [{"type": "prompt", "text": "count the lines"}, {"type": "reply", "text": "", "calls": [{"id": "call_1_1", "name": "read_file", "input": {"path": "caf\\xe9"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_1_1", "ok": true, "output": "1\ta name that is not UTF-8\n[file size: 25 bytes]"}, {"type": "reply", "text": "", "calls": [{"id": "call_2_1", "name": "edit_file", "input": {"path": "app.txt", "old_string": "two", "new_string": "2\n3", "reason": "count"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_2_1", "ok": true, "output": "updated app.txt (+2 -1)"}, {"type": "reply", "text": "", "calls": [{"id": "call_3_1", "name": "delete_file", "input": {"path": "large.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_3_1", "ok": true, "output": "deleted large.txt (+0 -257)"}, {"type": "reply", "text": "", "calls": [{"id": "call_4_1", "name": "write_file", "input": {"path": "notes/new.txt", "content": "gr\u00f6\u00dfe\n"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_4_1", "ok": true, "output": "created notes/new.txt (+1 -0)"}, {"type": "reply", "text": "", "calls": [{"id": "call_5_1", "name": "bash", "input": {"command": "mv *.log stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_5_1", "ok": true, "output": "[no output]\n[created stray.txt (+1 -0)]"}, {"type": "reply", "text": "", "calls": [{"id": "call_6_1", "name": "bash", "input": {"command": "mv box crate; mkfifo pipe; truncate -s 65G huge"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_6_1", "ok": true, "output": "[no output]\n[created huge (lines not counted)]"}, {"type": "reply", "text": "", "calls": [{"id": "call_7_1", "name": "bash", "input": {"command": "mv crate box; rm pipe huge"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_7_1", "ok": true, "output": "[no output]\n[deleted huge (lines not counted)]"}, {"type": "reply", "text": "", "calls": [{"id": "call_8_1", "name": "bash", "input": {"command": "wc -l app.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_8_1", "ok": true, "output": "3 app.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_9_1", "name": "bash", "input": {"command": "wc -l stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_9_1", "ok": true, "output": "1 stray.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_10_1", "name": "bash", "input": {"command": "wc -l app.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_10_1", "ok": true, "output": "3 app.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_11_1", "name": "bash", "input": {"command": "wc -l stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_11_1", "ok": true, "output": "1 stray.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_12_1", "name": "bash", "input": {"command": "wc -l app.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_12_1", "ok": true, "output": "3 app.txt\n"}, {"type": "reply", "text": "", "calls": [{"id": "call_13_1", "name": "bash", "input": {"command": "wc -l stray.txt"}}], "native": [], "author": "", "stale": false}, {"type": "answer", "call_id": "call_13_1", "ok": true, "output": "1 stray.txt\n\n\n[Stella: you are in a loop. You have repeated the same calls (bash, bash) three times and got the same output each time. Try something different, or stop and explain what blocks you. If the loop goes on, the run ends.]"}, {"type": "reply", "text": "Counted.", "calls": [], "native": [], "author": "", "stale": false}]}');
CREATE TABLE denials (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        call TEXT NOT NULL,
        address TEXT,
        program TEXT
    , name TEXT);
INSERT INTO "denials" VALUES(1,3,'connect','127.0.0.1:45027','bash',NULL);
INSERT INTO "denials" VALUES(2,3,'connect','10.255.255.53:53','bash','example.com');
CREATE TABLE drafts (
        gap_id TEXT PRIMARY KEY,
        tool TEXT,
        reason TEXT,
        after_call INTEGER NOT NULL
    ) WITHOUT ROWID;
INSERT INTO "drafts" VALUES('a2964fb4b062','wc',NULL,9);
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
INSERT INTO "files_touched" VALUES(3,1,'large.txt','D',0,257,'[{"event": "D", "reason": "file deleted (no reason given)", "lines_added": 0, "lines_removed": 257}]');
INSERT INTO "files_touched" VALUES(4,1,'notes/new.txt','C',1,0,'[{"event": "C", "reason": "file created (no reason given)", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "files_touched" VALUES(5,4,'scratch','C',1,0,'[{"event": "C", "reason": "file created (no reason given)", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "files_touched" VALUES(6,5,'scratch','D',0,1,'[{"event": "D", "reason": "undo run 4", "lines_added": 0, "lines_removed": 1}]');
INSERT INTO "files_touched" VALUES(7,7,'app.txt','R',0,0,'[{"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}, {"event": "R", "reason": "file read (no reason given)", "lines_added": 0, "lines_removed": 0}]');
CREATE TABLE folder_moves (
        run_id INTEGER NOT NULL REFERENCES runs,
        old_path TEXT NOT NULL,
        new_path TEXT NOT NULL,
        inode TEXT NOT NULL,
        UNIQUE (run_id, inode)
    );
INSERT INTO "folder_moves" VALUES(1,'box','box','2433077');
CREATE TABLE indexed_folders (
        path TEXT PRIMARY KEY,
        fingerprint TEXT,
        outline TEXT NOT NULL,
        files BLOB NOT NULL
    );
INSERT INTO "indexed_folders" VALUES('',X'2828272A2E6C6F67272C292C203432393439363732393629C4B828DFC52BCFCEB707170F6D1B1032A481000002000000000000007E3F346B000000002F93102F7E3F346B000000002F93102FFD202500000000000100000062A481000009000000000000007D3F346B00000000D9D155137D3F346B00000000629BB6212B202500000000000900000073747261792E747874ED41000000000000000000000000000000000000000000000000000000000000000000001F20250000000000050000006E6F746573ED41000000000000000000000000000000000000000000000000000000000000000000005C20250000000000070000002E7374656C6C61A481000006000000000000007D3F346B00000000A6DE4E137D3F346B00000000A6DE4E131D202500000000000A0000002E67697469676E6F7265A481000002000000000000007E3F346B000000002F93102F7E3F346B000000002F93102F04212500000000000100000061A481000008000000000000007D3F346B00000000BF952C207D3F346B000000000BA13E207A20250000000000070000006170702E747874ED4100000000000000000000000000000000000000000000000000000000000000000000352025000000000003000000626F78','{"folders": {".stella": 16877, "notes": 16877, "box": 16877}, "unwatched": {}, "inodes": {".stella": 2433116, "notes": 2433055, "box": 2433077}, "is_unreadable": false}',X'7B222E67697469676E6F7265223A5B5B33333138382C362C313739383538363233373332333933353931302C313739383538363233373332333933353931302C323433333035335D2C2262316663353866323839383733393438393638316266363038376634313166396265643864656162396330353037313362636663326134303932323332386634222C747275652C747275655D2C226170702E747874223A5B5B33333138382C382C313739383538363233373533393739323833312C313739383538363233373534303937353337312C323433333134365D2C2263656366343036666231633265623439663535303230326233356636626631626131323132633530343638303834333362343364633636383234306335303061222C747275652C747275655D2C2273747261792E747874223A5B5B33333138382C392C313739383538363233373332343339313338352C313739383538363233373536353631353435382C323433333036375D2C2263393266653731643266653632316633626631353766373038376334613366343662323063366537373732613636383664666666303730363962616536633938222C747275652C747275655D2C2261223A5B5B33333138382C322C313739383538363233383738393631353430372C313739383538363233383738393631353430372C323433333238345D2C2262396131613331383364643335306630653839366430663462353963383765376264613862316564336131616637366166633836633163623866376362626465222C747275652C747275655D2C2262223A5B5B33333138382C322C313739383538363233383738393631353430372C313739383538363233383738393631353430372C323433333237375D2C2262396131613331383364643335306630653839366430663462353963383765376264613862316564336131616637366166633836633163623866376362626465222C747275652C747275655D7D');
INSERT INTO "indexed_folders" VALUES('.stella/tools',X'2828272A2E6C6F67272C292C2034323934393637323936293ABFB31A0B9FC9DEDE89D9F278BB3121A481000058010000000000007D3F346B00000000F771CE2B7D3F346B0000000065B8D12BE7202500000000000500000077632E7368ED4100000000000000000000000000000000000000000000000000000000000000000000C2202500000000000800000070726F706F736564A481000080010000000000007D3F346B000000007488CD2B7D3F346B0000000065B8D12BA8202500000000000700000077632E746F6D6C','{"folders": {"proposed": 16877}, "unwatched": {}, "inodes": {"proposed": 2433218}, "is_unreadable": false}',X'7B2277632E7368223A5B5B33333138382C3334342C313739383538363233373733343934393837392C313739383538363233373733353136343531372C323433333235355D2C2237396335376330326161613636343464396662313962656561323365353135333537333062343939663562653833303964616635393565623362623134323461222C747275652C747275655D2C2277632E746F6D6C223A5B5B33333138382C3338342C313739383538363233373733343839303130302C313739383538363233373733353136343531372C323433333139325D2C2262323230633135393837323738313264363764376162313635393664646434383837313239326338323830626133613937346261343537316236393366613438222C747275652C747275655D7D');
INSERT INTO "indexed_folders" VALUES('box',X'2828272A2E6C6F67272C292C203432393439363732393629C4B828DFC52BCFCEB707170F6D1B1032A481000016000000000000007D3F346B000000004D3357137D3F346B000000004D3357133B20250000000000080000006B6570742E6C6F67','{"folders": {}, "unwatched": {}, "inodes": {}, "is_unreadable": false}',X'7B226B6570742E6C6F67223A5B5B33333138382C32322C313739383538363233373332343438313836392C313739383538363233373332343438313836392C323433333038335D2C2264336265646338306630626231643464333732633762353734393333666636663735336662313962646236326664646663343430343563383739393231313364222C747275652C747275655D7D');
INSERT INTO "indexed_folders" VALUES('notes',X'2828272A2E6C6F67272C292C203432393439363732393629C4B828DFC52BCFCEB707170F6D1B1032A481000008000000000000007D3F346B000000004BA2F2207D3F346B00000000C6F6F7202020250000000000070000006E65772E747874','{"folders": {}, "unwatched": {}, "inodes": {}, "is_unreadable": false}',X'7B226E65772E747874223A5B5B33333138382C382C313739383538363233373535323737323137312C313739383538363233373535333132313437382C323433333035365D2C2232313363633835663265373134316337663734663339653762303638326432613861333061356464373031313936376232663839663735323736626364313138222C747275652C747275655D7D');
INSERT INTO "indexed_folders" VALUES('.stella/tools/proposed',X'2828272A2E6C6F67272C292C2034323934393637323936293ABFB31A0B9FC9DEDE89D9F278BB3121','{"folders": {}, "unwatched": {}, "inodes": {}, "is_unreadable": false}',X'7B7D');
INSERT INTO "indexed_folders" VALUES('.stella',X'2828272A2E6C6F67272C292C2034323934393637323936293ABFB31A0B9FC9DEDE89D9F278BB31218081000000000400000000007E3F346B00000000435A9D2F7E3F346B00000000435A9D2F6D202500000000000800000073746F72652E64628081000000800000000000007F3F346B000000005B393B037F3F346B000000005B393B0374202500000000000C00000073746F72652E64622D73686DA481000062000000000000007D3F346B000000008184B21E7D3F346B000000008184B21E6B202500000000000A0000002E67697469676E6F7265C04100000000000000000000000000000000000000000000000000000000000000000000652025000000000007000000707269766174658081000060880500000000007F3F346B000000005B393B037F3F346B000000005B393B0359202500000000000C00000073746F72652E64622D77616CED4100000000000000000000000000000000000000000000000000000000000000000000B52025000000000005000000746F6F6C73','{"folders": {"tools": 16877}, "unwatched": {}, "inodes": {"tools": 2433205}, "is_unreadable": false}',X'7B7D');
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
INSERT INTO "invocations" VALUES(1,2,'wc',1,'8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','a2964fb4b062',1.79858623794100260734e+09,6.298,1,0,0,10,'namespaces',4.04,NULL,0);
CREATE TABLE outside_work (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        kind TEXT NOT NULL,
        UNIQUE (run_id, path, kind)
    );
INSERT INTO "outside_work" VALUES(1,'stray.txt','moved_in');
CREATE TABLE overlaps (
        run_id INTEGER NOT NULL REFERENCES runs,
        other_id INTEGER NOT NULL REFERENCES runs,
        PRIMARY KEY (run_id, other_id)
    ) WITHOUT ROWID;
INSERT INTO "overlaps" VALUES(7,8);
INSERT INTO "overlaps" VALUES(7,9);
INSERT INTO "overlaps" VALUES(8,7);
INSERT INTO "overlaps" VALUES(9,7);
CREATE TABLE packs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, size INTEGER NOT NULL);
INSERT INTO "packs" VALUES(1,'2644ad2517173fb1ffc4fd9bdba7d367',263992);
CREATE TABLE pending_restores (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        reason TEXT NOT NULL,
        steps TEXT NOT NULL
    , renames TEXT NOT NULL DEFAULT '[]');
INSERT INTO "pending_restores" VALUES(9,'undo run 6','[["a", 33188, "b9a1a3183dd350f0e896d0f4b59c87e7bda8b1ed3a1af76afc86c1cb8f7cbbde", 33188, "50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9"], ["b", 33188, "b9a1a3183dd350f0e896d0f4b59c87e7bda8b1ed3a1af76afc86c1cb8f7cbbde", 33188, "50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9"]]','[]');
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
INSERT INTO "pending_writes" VALUES('2a93c1c4772e654b',7,'late.txt',0,NULL,'{"touch": ["C", "file created (no reason given)", 1, 0], "counted": true, "transitions": [["late.txt", null, null, 33188, "27a3d43e8d6e24313b0993092380e7690a395d02e3b5f599de8a5c57e6e8f83d"]]}');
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
    , is_recovered INTEGER NOT NULL DEFAULT 0);
INSERT INTO "runs" VALUES(1,1,'run','count the lines','script/../model.jsonl','completed',NULL,0.0,1.79858623752803611752e+09,1.79858623773705387114e+09,0);
INSERT INTO "runs" VALUES(2,2,'call','wc app.txt',NULL,'completed',NULL,0.0,1.79858623791406893729e+09,1.79858623795532011988e+09,0);
INSERT INTO "runs" VALUES(3,3,'exec','bash -c ''for to in 127.0.0.1/45027 example.com/80; do (: > /dev/tcp/$to); done; echo 1 | tee a > b''',NULL,'completed',NULL,0.0,1.79858623816251802446e+09,1.79858623825731754304e+09,0);
INSERT INTO "runs" VALUES(4,4,'call','write_file scratch',NULL,'completed',NULL,0.0,1.798586238433662653e+09,1.79858623847113227841e+09,0);
INSERT INTO "runs" VALUES(5,5,'undo','undo run 4',NULL,'completed',NULL,0.0,1.79858623862582850459e+09,1.79858623862817788123e+09,0);
INSERT INTO "runs" VALUES(6,6,'exec','sh -c ''echo 2 | tee a > b''',NULL,'completed',NULL,0.0,1.79858623877298784256e+09,1.79858623879872250557e+09,0);
INSERT INTO "runs" VALUES(7,7,'call','read_file app.txt',NULL,'running',NULL,NULL,1.79858623889571523669e+09,NULL,0);
INSERT INTO "runs" VALUES(8,8,'exec','true',NULL,'completed',NULL,0.0,1.79858623905072236058e+09,1.79858623906328463559e+09,0);
INSERT INTO "runs" VALUES(9,9,'undo','undo run 6',NULL,'running',NULL,NULL,1.79858623911366701129e+09,NULL,0);
CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        started_at REAL NOT NULL
    );
INSERT INTO "sessions" VALUES(1,1.79858623752799248697e+09);
INSERT INTO "sessions" VALUES(2,1.79858623791403079029e+09);
INSERT INTO "sessions" VALUES(3,1.79858623816246700286e+09);
INSERT INTO "sessions" VALUES(4,1.79858623843360185623e+09);
INSERT INTO "sessions" VALUES(5,1.7985862386257450581e+09);
INSERT INTO "sessions" VALUES(6,1.79858623877292013166e+09);
INSERT INTO "sessions" VALUES(7,1.79858623889566898342e+09);
INSERT INTO "sessions" VALUES(8,1.79858623905065822604e+09);
INSERT INTO "sessions" VALUES(9,1.79858623911361384392e+09);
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
INSERT INTO "shell_changes" VALUES(1,1,'stray.txt','C',1,0,'[{"event": "C", "reason": "mv *.log stray.txt", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "shell_changes" VALUES(2,1,'huge','CD',0,0,'[{"event": "C", "reason": "mv box crate; mkfifo pipe; truncate -s 65G huge", "lines_added": 0, "lines_removed": 0, "counted": false, "digests": [null, "632228c8dbfcb4dd2aea070df1d7f4e9e106d2e843cc056344ddd820a167e4e3"], "tick": 6}, {"event": "D", "reason": "mv crate box; rm pipe huge", "lines_added": 0, "lines_removed": 0, "counted": false, "digests": ["632228c8dbfcb4dd2aea070df1d7f4e9e106d2e843cc056344ddd820a167e4e3", null], "tick": 8}]');
INSERT INTO "shell_changes" VALUES(3,3,'a','C',1,0,'[{"event": "C", "reason": "bash -c ''for to in 127.0.0.1/45027 example.com/80; do (: > /dev/tcp/$to); done; echo 1 | tee a > b''", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "shell_changes" VALUES(4,3,'b','C',1,0,'[{"event": "C", "reason": "bash -c ''for to in 127.0.0.1/45027 example.com/80; do (: > /dev/tcp/$to); done; echo 1 | tee a > b''", "lines_added": 1, "lines_removed": 0}]');
INSERT INTO "shell_changes" VALUES(5,6,'a','U',1,1,'[{"event": "U", "reason": "sh -c ''echo 2 | tee a > b''", "lines_added": 1, "lines_removed": 1}]');
INSERT INTO "shell_changes" VALUES(6,6,'b','U',1,1,'[{"event": "U", "reason": "sh -c ''echo 2 | tee a > b''", "lines_added": 1, "lines_removed": 1}]');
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
INSERT INTO "tool_versions" VALUES(1,'wc',1,NULL,'ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','a2964fb4b062','wc -l <path>',3,1.79858623773472833633e+09,X'6E616D65203D20227763220A6465736372697074696F6E203D202252756E20607763202D6C203C706174683E60220A0A5B696E7075745F736368656D615D0A74797065203D20226F626A656374220A7265717569726564203D205B2270617468225D0A6164646974696F6E616C50726F70657274696573203D2066616C73650A0A5B696E7075745F736368656D612E70726F706572746965732E706174685D0A74797065203D2022737472696E67220A6465736372697074696F6E203D20225468652066696C65206F7220666F6C646572220A7061747465726E203D20225E5B5E2D2B4021285D220A6578616D706C6573203D205B2273747261792E747874222C20226170702E747874225D0A0A5B666F756E6472795D0A6761705F6964203D2022613239363466623462303632220A7369676E6174757265203D20227763202D6C203C706174683E220A6F6363757272656E636573203D20360A7769746E6573735F696E707574203D207B70617468203D202273747261792E747874227D0A',X'23212F7573722F62696E2F656E7620626173680A23205772697474656E206279205374656C6C61277320666F756E6472792E20416674657220616E20656469742C2072756E3A207374656C6C6120746F6F6C73202D2D61646F70742077630A0A636865636B5F7374656C6C615F696E7075742829207B0A202020205B5B2022243222203D7E202433205D5D207C7C207B206563686F20222431206D75737420626520243422203E26323B20657869742036343B207D0A7D0A636865636B5F7374656C6C615F696E70757420706174682022245354454C4C415F494E5055545F504154482220275E5B5E2D2B4021285D2720276120706174682074686174207374617274732077697468206E6F6E65206F66202D2B4021282028707574202E2F206265666F726520697429270A0A65786563203C2F6465762F6E756C6C0A7763202D6C2022245354454C4C415F494E5055545F50415448220A');
CREATE TABLE transitions (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        old_mode INTEGER,
        old_digest TEXT,
        new_mode INTEGER,
        new_digest TEXT, old_tick INTEGER NOT NULL DEFAULT 0, new_tick INTEGER NOT NULL DEFAULT 0, is_undone INTEGER NOT NULL DEFAULT 0,
        UNIQUE (run_id, path)
    );
INSERT INTO "transitions" VALUES(1,1,'app.txt',33188,'04d2649eb72531af4fa85b201f6610814cb48e8ffb171b64bea1be6051ee8ba5',33188,'cecf406fb1c2eb49f550202b35f6bf1ba1212c5046808433b43dc668240c500a',1,1,0);
INSERT INTO "transitions" VALUES(2,1,'large.txt',33188,'a6725e993a40496e47bf622a862ec29f7c7a37c1a802845bae188fec648d1fdc',NULL,NULL,2,2,0);
INSERT INTO "transitions" VALUES(3,1,'notes',NULL,NULL,16877,NULL,3,3,0);
INSERT INTO "transitions" VALUES(4,1,'notes/new.txt',NULL,NULL,33188,'213cc85f2e7141c7f74f39e7b0682d2a8a30a5dd7011967b2f89f75276bcd118',3,3,0);
INSERT INTO "transitions" VALUES(5,1,'stray.txt',NULL,NULL,33188,'c92fe71d2fe621f3bf157f7087c4a3f46b20c6e7772a6686dfff07069bae6c98',4,5,0);
INSERT INTO "transitions" VALUES(6,1,'box',16877,NULL,16877,NULL,6,9,0);
INSERT INTO "transitions" VALUES(7,1,'crate',NULL,NULL,NULL,NULL,6,9,0);
INSERT INTO "transitions" VALUES(8,1,'huge',NULL,NULL,NULL,NULL,6,9,0);
INSERT INTO "transitions" VALUES(9,3,'a',NULL,NULL,33188,'50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9',11,12,0);
INSERT INTO "transitions" VALUES(10,3,'b',NULL,NULL,33188,'50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9',11,12,0);
INSERT INTO "transitions" VALUES(11,4,'scratch',NULL,NULL,33188,'3a9c09c93e6a8803358774b58a716df5670e8f62a44709a7d06b47a469ffd675',13,13,1);
INSERT INTO "transitions" VALUES(12,5,'scratch',33188,'3a9c09c93e6a8803358774b58a716df5670e8f62a44709a7d06b47a469ffd675',NULL,NULL,14,14,0);
INSERT INTO "transitions" VALUES(13,6,'a',33188,'50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9',33188,'b9a1a3183dd350f0e896d0f4b59c87e7bda8b1ed3a1af76afc86c1cb8f7cbbde',15,16,0);
INSERT INTO "transitions" VALUES(14,6,'b',33188,'50cc1102b1c612e6962547aacdcef9a400d4416ef8dd9388e885991853c400c9',33188,'b9a1a3183dd350f0e896d0f4b59c87e7bda8b1ed3a1af76afc86c1cb8f7cbbde',15,16,0);
CREATE TABLE undos (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        undone_run_id INTEGER NOT NULL REFERENCES runs,
        is_in_force INTEGER NOT NULL DEFAULT 0
    );
INSERT INTO "undos" VALUES(5,4,1);
INSERT INTO "undos" VALUES(9,6,0);
CREATE TABLE unsaved_contents (digest TEXT PRIMARY KEY, cause TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "unsaved_contents" VALUES('632228c8dbfcb4dd2aea070df1d7f4e9e106d2e843cc056344ddd820a167e4e3','too_large');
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
INSERT INTO "witnesses" VALUES(1,'wc','ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','not run','its witness was interrupted','{}','',NULL,NULL,'[]',1.79858623767010045047e+09);
INSERT INTO "witnesses" VALUES(2,'wc','ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','passed',NULL,'{"path": "stray.txt"}','1 stray.txt
','overlay','namespaces','["network", "host-sockets", "writes", "control-files", "process-tree", "private-loopback"]',1.79858623767075562474e+09);
INSERT INTO "witnesses" VALUES(3,'wc','ff53e206e081371378c5355a71c9469d3d9a29c4476669bc4c46b3c196ffd5a4','8d073d7a9980e5afdc82c23e7cbe9ba9e1944e55d4d4d00d42874b46b7ee3d0c','passed',NULL,'{"path": "stray.txt"}','1 stray.txt
','overlay','namespaces','["network", "host-sockets", "writes", "control-files", "process-tree", "private-loopback"]',1.79858623767075562474e+09);
CREATE INDEX unfinished_runs ON runs (id) WHERE status = 'running';
CREATE INDEX denials_by_run ON denials (run_id);
CREATE INDEX undos_by_undone_run ON undos (undone_run_id);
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
CREATE INDEX pending_touches_by_record ON pending_touches (record_id);
CREATE INDEX transitions_in_force ON transitions (new_tick) WHERE NOT is_undone;
CREATE INDEX credentials ON unsaved_contents (digest) WHERE cause = 'credential';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('sessions',9);
INSERT INTO "sqlite_sequence" VALUES('runs',9);
INSERT INTO "sqlite_sequence" VALUES('chunks',14);
COMMIT;
